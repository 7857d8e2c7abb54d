#include "harness.hpp"

namespace coucx::testing {
namespace {

struct plain_peers : transport_test {
  static process start_plain_peer(const listener& entrance, const char* part) {
    return process({COUCX_PLAIN_PEER, listener_host(), std::to_string(entrance.port()), part},
                   {"UCX_NET_DEVICES=" + (over_rdma() ? rdma_port() : "lo")});
  }
};

TRANSPORT_TEST(plain_peers, a_c_program_exchanges_tags_streams_active_messages_and_rma) {
  worker local(loop, ucx);
  listener entrance(local, listener_host(), 0);
  process child = start_plain_peer(entrance, "echo");
  auto peer = co_await entrance.accept();
  for (const std::size_t size : {std::size_t{8}, 20 * kib, 59 * kib, 3 * mib}) {
    const bytes sent = pattern(size);
    bytes got(size);
    co_await when_all(peer.tag_send(sent, 1), local.tag_recv(got, 1));
    EXPECT_TRUE(same(got, sent));
    got.assign(size, {});
    co_await when_all(peer.stream_send(sent), peer.stream_recv_exactly(got));
    EXPECT_TRUE(same(got, sent));
    const auto [none, echoed] = co_await when_all(peer.am_send(5, "head"sv, sent), peer.am_recv(5));
    EXPECT_TRUE(same(echoed.header(), "head"sv) && same(echoed.payload(), sent));
  }

  const auto offer = co_await local.tag_recv_message(2);
  const auto where = value_from<std::uint64_t>(std::span(offer.data).first(8));
  const remote_memory theirs(peer,
                             memory_descriptor::from_native(where, 4096, std::span(offer.data).subspan(8)));
  const bytes half = pattern(2048);
  bytes back(half.size());
  co_await peer.put(half, theirs, 100);
  co_await peer.flush();
  co_await peer.get(back, theirs, 100);
  EXPECT_TRUE(same(back, half));
  EXPECT_EQ(theirs.path(), rma_path::native);

  const auto ours = local_memory::allocate(ucx, 4096);
  std::ranges::copy(half, ours.data());
  const auto described = ours.descriptor();
  const std::uint64_t address = described.remote_address();
  const std::array<const_buffer, 2> pieces{bytes_of(address), described.native_bytes()};
  co_await peer.tag_send(pieces, 2);
  co_await local.tag_recv(mutable_buffer(), 3);
  EXPECT_TRUE(same(ours.bytes().subspan(2048), half));
  co_await peer.tag_send({}, 3);
  const int code = co_await child.wait();
  EXPECT_EQ(code, 0);
}

TRANSPORT_TEST(plain_peers, one_that_floods_us_is_cut_off) {
  worker local(loop, ucx);
  listener entrance(local, listener_host(), 0);
  const process child = start_plain_peer(entrance, "flood");
  auto peer = co_await entrance.accept();
  const std::error_code reason = co_await peer.closed();
  EXPECT_EQ(reason, errc::overflow);
}

TCP_TEST(plain_peers, one_with_another_error_mode_or_other_features_is_named_in_the_error) {
  worker local(loop, ucx);
  listener entrance(local, listener_host(), 0);
  const process careless = start_plain_peer(entrance, "careless");
  const auto refusal = co_await failure_of(entrance.accept());
  EXPECT_EQ(refusal.first, errc::incompatible);
  EXPECT_NE(refusal.second.find("UCP_ERR_HANDLING_MODE_PEER"), std::string::npos) << refusal.second;

  const process tagless = start_plain_peer(entrance, "tagless");
  auto peer = co_await entrance.accept();
  const auto silence = co_await failure_of(with_timeout(100ms, peer.tag_send_sync("anyone?", 1)));
  EXPECT_NE(silence.second.find("UCP_FEATURE"), std::string::npos) << silence.second;
}

TCP_TEST(plain_peers, a_listener_that_is_taken_for_coucx_is_named_in_the_error) {
  worker local(loop, ucx);
  const std::uint16_t port = acceptor(local, "127.0.0.1", 0).port();
  const process server({COUCX_PLAIN_PEER, "127.0.0.1", std::to_string(port), "listen"},
                       {"UCX_LOG_LEVEL=error"});
  std::pair<std::error_code, std::string> failure{errc::refused, ""};
  while (failure.first == errc::refused) {  // Until it listens.
    co_await sleep_for(20ms);
    failure = co_await failure_of(connect_to_listener(local, "127.0.0.1", port, peer_kind::coucx, 3s));
  }
  EXPECT_EQ(failure.first, errc::incompatible);
  EXPECT_NE(failure.second.find("peer_kind::plain"), std::string::npos) << failure.second;
}

TRANSPORT_TEST(plain_peers, raw_addresses_work_both_ways) {
  worker left(loop, ucx);
  worker right(loop, ucx);
  endpoint a(left, address::from_native(right.address().native_bytes()));
  endpoint b(right, address::from_native(left.address().native_bytes()));
  std::array<char, 2> text{};
  co_await when_all(a.stream_send("hi"sv), b.stream_recv_exactly(text));
  EXPECT_EQ(as_text(text), "hi");
  EXPECT_EQ(thrown_by([&] { const channel pipe(a); }).first, errc::invalid_argument);
  co_await a.close();
}

}  // namespace
}  // namespace coucx::testing
