#include <sys/resource.h>

#include "net/handshake.hpp"

#include "coucx/core/detail/wire/sealed.hpp"
#include "harness.hpp"

namespace coucx::testing {
namespace {

using detail::tcp_socket;
using connections = transport_test;

/// Tags through the workers, then everything else through the endpoints.
task<> exercise(const context& ucx, worker* b_worker, endpoint& a, endpoint& b) {
  for (const std::size_t size : {std::size_t{5}, 20 * kib, mib}) {
    const bytes sent = pattern(size);
    bytes got(size);
    auto receive = b_worker != nullptr ? b_worker->tag_recv(got, 1) : b.tag_recv(got, 1);
    co_await when_all(a.tag_send(sent, 1), std::move(receive));
    EXPECT_TRUE(same(got, sent));
    got.assign(size, {});
    co_await when_all(a.stream_send(sent), b.stream_recv_exactly(got));
    EXPECT_TRUE(same(got, sent));
    const auto [none, message] = co_await when_all(b.am_send(1, {}, sent), a.am_recv(1));
    EXPECT_TRUE(same(message.payload(), sent));
  }
  const auto memory = local_memory::allocate(ucx, 8);
  const remote_memory remote(a, memory.descriptor());
  co_await a.atomic_add(remote, 0, std::int64_t{-3});
  EXPECT_EQ(value_from<std::int64_t>(memory), -3);
  co_await a.close();
  const std::error_code reason = co_await b.closed();
  EXPECT_EQ(reason, errc::closed);
}

TRANSPORT_TEST(connections, ipv4_ipv6_and_names_work_on_port_zero) {
  for (const char* host : {"127.0.0.1", "::1", "localhost"}) {
    acceptor entrance(loop, ucx, host, 0);
    EXPECT_NE(entrance.port(), 0);
    auto [a, b] = co_await when_all(connect(loop, ucx, host, entrance.port()), entrance.accept());
    EXPECT_EQ(a.peer_name(), entrance.local_address().to_string());
    co_await exercise(ucx, nullptr, a, b);
  }
  EXPECT_EQ(thrown_by([&] { acceptor(loop, ucx, "127.0.0.1", door.port()); }).first,
            std::errc::address_in_use);
}

TRANSPORT_TEST(connections, a_closed_port_refuses_and_a_silent_server_times_out) {
  std::uint16_t port = 0;
  {
    const auto silent = tcp_socket::listen("127.0.0.1", 0, false);
    port = silent.address().port();
    const connect_options brief{.handshake_timeout = 50ms};
    EXPECT_FAILS(errc::timed_out, connect(loop, ucx, "127.0.0.1", port, brief));
  }
  EXPECT_FAILS(std::errc::connection_refused, connect(loop, ucx, "127.0.0.1", port));
}

TRANSPORT_TEST(connections, stalled_vanished_and_rude_clients_delay_nobody) {
  acceptor_options options;
  options.max_handshakes = 4;
  options.connection.handshake_timeout = 1h;
  acceptor entrance(loop, ucx, "127.0.0.1", 0, options);
  std::vector<tcp_socket> strangers;
  strangers.reserve(10);
  for (int i = 0; i < 10; ++i)
    strangers.push_back(co_await tcp_socket::connect("127.0.0.1", entrance.port()));
  co_await tcp_socket::connect("127.0.0.1", entrance.port());
  const detail::seal_prefix huge{detail::magic::handshake, detail::protocol_version, 0, UINT32_MAX};
  const detail::seal_prefix newer{detail::magic::handshake, 7, 0, 0};
  const std::array<std::pair<const_buffer, errc>, 3> rubbish{{{"GET / HTTP/1.1\r\n\r\n"sv, errc::refused},
                                                              {bytes_of(huge), errc::refused},
                                                              {bytes_of(newer), errc::incompatible}}};
  for (const auto& [text, code] : rubbish) {
    auto rude = co_await tcp_socket::connect("127.0.0.1", entrance.port());
    co_await rude.write(text);
    EXPECT_FAILS(code, detail::receive_handshake(rude));
  }
  auto [a, b] = co_await when_all(connect(loop, ucx, "127.0.0.1", entrance.port()), entrance.accept());
  co_await exercise(ucx, nullptr, a, b);
}

TRANSPORT_TEST(connections, a_slow_handshake_is_cut_off_and_a_client_can_be_refused) {
  acceptor_options options;
  options.connection.handshake_timeout = 20ms;
  acceptor hasty(loop, ucx, "127.0.0.1", 0, options);
  auto slow = co_await tcp_socket::connect("127.0.0.1", hasty.port());
  EXPECT_FAILS(errc::refused, detail::receive_handshake(slow));

  options.admit = [](const socket_address& client) { return client.host() != "127.0.0.1"; };
  acceptor picky(loop, ucx, "127.0.0.1", 0, options);
  EXPECT_FAILS(errc::refused, connect(loop, ucx, "127.0.0.1", picky.port()));
}

TRANSPORT_TEST(connections, incompatible_peers_are_told_why) {
  const context fated(config_for(GetParam()), {.shared_fate = true});
  EXPECT_FAILS(errc::incompatible, connect(loop, fated, "127.0.0.1", door.port()));
  const context deeper(std::move(config().modify("MM_FIFO_SIZE", "512")));
  if (over_shm()) EXPECT_FAILS(errc::incompatible, connect(loop, deeper, "127.0.0.1", door.port()));

  worker local(loop, ucx);
  auto profile = local.address().profile();
  profile.ucx_major = 99;
  const auto native = local.address();
  const auto other = address::parse(detail::wire_writer(detail::magic::address)
                                        .put(profile)
                                        .put_bytes(native.native_bytes())
                                        .put_bytes({})
                                        .seal());
  const auto [code, text] = thrown_by([&] { endpoint(local, other); });
  EXPECT_EQ(code, errc::incompatible);
  EXPECT_NE(text.find("and 99."), std::string::npos) << text;
}

TCP_TEST(connections, segments_are_wide_only_if_both_sides_can_have_them) {
  const context eager(std::move(config_for(GetParam()).modify("RNDV_THRESH", "1m")));
  worker shared(loop, ucx);
  acceptor shared_door(shared, "127.0.0.1", 0);
  acceptor eager_door(loop, eager, "127.0.0.1", 0);
  worker shared_client(loop, ucx);
  const bytes sent = pattern(3 * mib);
  for (acceptor* server : {&door, &shared_door, &eager_door}) {
    for (int client = 0; client < 3; ++client) {
      auto connecting = connect(shared_client, "127.0.0.1", server->port());
      if (client < 2) connecting = connect(loop, client == 0 ? ucx : eager, "127.0.0.1", server->port());
      auto [a, b] = co_await when_all(std::move(connecting), server->accept());
      const auto segment =
          server == &door && client == 0 ? detail::wide_tcp_segment : detail::plain_tcp_segment;
      for (auto [from, to] : {std::pair(&a, &b), std::pair(&b, &a)}) {
        EXPECT_EQ(from->state().parent().profile().transport.tcp_receive_segment, segment);
        const auto [none, got] = co_await when_all(from->am_send(1, {}, sent), to->am_recv(1));
        EXPECT_TRUE(same(got.payload(), sent));
      }
    }
  }
  const context narrow(std::move(config_for(GetParam()).modify("TCP_RX_SEG_SIZE", "16k")));
  EXPECT_FAILS(errc::incompatible, connect(loop, narrow, "127.0.0.1", door.port()));
}

TRANSPORT_TEST(connections, running_out_of_descriptors_is_an_error_and_passes) {
  rlimit before{};
  ::getrlimit(RLIMIT_NOFILE, &before);
  for (const std::size_t spare : {std::size_t{1}, std::size_t{10}, std::size_t{26}}) {
    const rlimit tight{open_descriptors() + spare, before.rlim_max};
    ::setrlimit(RLIMIT_NOFILE, &tight);
    const std::error_code code = co_await error_of(connect(loop, ucx, "127.0.0.1", door.port()));
    ::setrlimit(RLIMIT_NOFILE, &before);
    EXPECT_TRUE(code == errc::no_resources || code == std::errc::too_many_files_open)
        << spare << ": " << code.message();
    co_await sleep_for(100ms);
  }
  EXPECT_EQ(thrown_by([&] { return local_memory::allocate(ucx, std::size_t{1} << 46); }).first,
            std::errc::not_enough_memory);
  auto [a, b] = co_await when_all(connect(loop, ucx, "127.0.0.1", door.port()), door.accept());
  co_await exercise(ucx, nullptr, a, b);
}

TRANSPORT_TEST(connections, by_address_for_one_peer_or_many_and_to_itself) {
  for (const sharing mode : {sharing::one_peer, sharing::many_peers}) {
    worker left(loop, ucx, mode);
    worker right(loop, ucx, mode);
    endpoint a(left, address::parse(right.address().serialise()));
    task_group early_sends;
    early_sends.spawn(when_all(a.am_send(5, "early"sv, {}), a.stream_send("early"sv)));
    co_await sleep_for(5ms);
    endpoint b(right, left.address());
    std::array<char, 5> text{};
    const auto [early, count] = co_await when_all(b.am_recv(5), b.stream_recv_exactly(text));
    co_await early_sends.join();
    EXPECT_TRUE(same(early.header(), text));
    EXPECT_EQ(transport_of(a), mode == sharing::one_peer ? GetParam() : network());
    if (mode == sharing::many_peers) EXPECT_FAILS(errc::shared_worker, b.tag_recv(text, 1));
    co_await left.flush();
    left.fence();
    co_await exercise(ucx, &right, a, b);

    worker alone(loop, ucx, mode);
    endpoint self(alone, alone.address());
    co_await exercise(ucx, &alone, self, self);
  }
}

TRANSPORT_TEST(connections, a_passive_worker_answers_without_making_endpoints) {
  worker server(loop, ucx);
  std::uint32_t counter = 0;
  const local_memory memory(ucx, bytes_of(counter));
  for (std::uint32_t i = 0; i < 3; ++i) {
    worker client(loop, ucx);
    endpoint peer(client, server.address());
    const remote_memory remote(peer, memory.descriptor());
    const auto old = co_await peer.atomic_fetch_add(remote, 0, 1U);
    EXPECT_EQ(old, i);
    const auto [none, request] = co_await when_all(peer.am_send(1, bytes_of(i), {}), server.am_recv(1));
    const auto [nothing, reply] = co_await when_all(request.reply(2, request.header(), {}), peer.am_recv(2));
    EXPECT_EQ(value_from<std::uint32_t>(reply.header()), i);
    co_await peer.close();
  }
}

TRANSPORT_TEST(connections, a_worker_can_be_driven_by_hand) {
  worker local(loop, ucx);
  endpoint self(local, local.address());
  co_await when_all(local.wait(), self.tag_send("x"sv, 1));
  while (!local.try_tag_probe(1)) local.progress();
  while (local.progress() || !local.arm()) {
  }
  EXPECT_NE(local.to_string().find("worker"), std::string::npos);
}

TRANSPORT_TEST(connections, concurrent_ones_between_shared_workers_pair_correctly) {
  worker client(loop, ucx);
  worker server(loop, ucx);
  acceptor entrance(server, "127.0.0.1", 0);
  const endpoint extra(client, server.address());  // It would shift UCX's pairing.
  std::vector<task<endpoint>> connecting;
  connecting.reserve(20);
  for (int i = 0; i < 20; ++i) connecting.push_back(connect(client, "127.0.0.1", entrance.port()));
  auto peers = co_await when_all(std::move(connecting));
  std::vector<endpoint> accepted(peers.size());
  for (std::size_t i = 0; i < peers.size(); ++i) co_await peers[i].stream_send(bytes_of(i));
  for (std::size_t i = 0; i < peers.size(); ++i) {
    auto peer = co_await entrance.accept();
    std::size_t index = 0;
    co_await peer.stream_recv_exactly(bytes_of(index));
    accepted.at(index) = std::move(peer);
  }
  for (std::size_t i = 0; i < peers.size(); ++i) co_await exercise(ucx, &server, peers[i], accepted[i]);

  auto [own, shared] = co_await when_all(connect(loop, ucx, "127.0.0.1", entrance.port()), entrance.accept());
  EXPECT_EQ(transport_of(own), network());
  co_await exercise(ucx, &server, own, shared);
}

/// Asks the kernel, since UCX falls back to sockets by itself.
bool has_an_rdmacm_listener() {
  return std::system("rdma resource show cm_id | grep -q LISTEN") == 0;  // NOLINT(bugprone-command-processor)
}

task<> reject_one(listener& entrance) {
  auto request = co_await entrance.next_request();
  EXPECT_EQ(request.client_address().host(), listener_host());
  request.reject();
}

TRANSPORT_TEST(connections, the_native_listener_accepts_and_rejects) {
  worker client(loop, ucx);
  worker server(loop, ucx);
  std::uint16_t port = 0;
  {
    listener entrance(server, listener_host(), 0);
    port = entrance.port();
    EXPECT_FAILS(errc::refused,
                 when_all(connect_to_listener(client, listener_host(), port), reject_one(entrance)));
    const std::string name = rdma_port().empty() ? "localhost" : listener_host();
    auto [a, b] = co_await when_all(connect_to_listener(client, name, port), entrance.accept());
    EXPECT_EQ(transport_of(a), network());
    if (over_rdma()) EXPECT_TRUE(has_an_rdmacm_listener());
    co_await exercise(ucx, &server, a, b);
  }
  EXPECT_FAILS(errc::refused, connect_to_listener(client, listener_host(), port));
}

}  // namespace
}  // namespace coucx::testing
