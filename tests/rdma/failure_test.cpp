// Failures that only a card has. Those that every transport has are in tests/failure.

#include <iostream>

#include "harness.hpp"

namespace coucx::testing {
namespace {

using card_failures = transport_test;

ROLE(wait_for_the_end) { co_await peer.closed(); }

ROLE(take_one) {
  const auto got = co_await peer.tag_recv_message(1);
  EXPECT_TRUE(same(got.data, pattern(argument)));
  co_await peer.close();
}

// With UCX's cache alone, the first would end only with the second, and then write to memory that was freed.
RDMA_TEST(card_failures, an_aborted_send_ends_while_another_of_the_same_memory_goes_on) {
  const bytes data = pattern(mib);
  const auto patient = start("take_one", data.size());
  auto to_patient = co_await door.accept();
  patient.stop();
  task_group waiting;
  waiting.spawn(to_patient.tag_send(data, 1));
  for (const bool is_killed : {true, false}) {
    const auto child = start("wait_for_the_end");
    auto peer = co_await door.accept();
    if (is_killed) loop.post([&] { child.signal(SIGKILL); });
    EXPECT_FAILS(is_killed ? errc::peer_lost : errc::timed_out, with_timeout(1s, peer.tag_send(data, 1)));
  }
  patient.signal(SIGCONT);
  co_await waiting.join();
  const std::error_code end = co_await to_patient.closed();
  EXPECT_EQ(end, errc::closed);
}

// The peer's loop gets no turn in between, so it still believes in the transfer.
RDMA_TEST(card_failures, no_card_touches_a_buffer_that_has_been_handed_back) {
  for (const bool sender_gives_up : {true, false}) {
    auto [a, b] = co_await connected();
    bytes data = pattern(16 * mib);
    bytes room(data.size());
    task_group send;
    send.spawn(error_of(a.tag_send(data, 1)));
    co_await b.tag_probe(1);
    if (sender_gives_up) {
      a.abort();
      std::ranges::fill(data, std::byte{1});
      EXPECT_FAILS(errc::peer_lost, b.tag_recv(room, 1));
    } else {
      task_group().spawn(b.tag_recv(room, 1));  // Destroyed in mid-await.
      std::ranges::fill(room, std::byte());
    }
    co_await send.join();
    co_await sleep_for(500ms);
    EXPECT_TRUE(same(room, bytes(room.size()))) << sender_gives_up;
  }
}

/// Sends 16 MiB in `argument` pieces.
ROLE(send_pieces) {
  const bytes data = pattern(16 * mib);
  std::vector<const_buffer> pieces;
  for (std::size_t at = 0; at < data.size(); at += data.size() / argument)
    pieces.emplace_back(data.data() + at, data.size() / argument);
  co_await peer.tag_send(pieces, 1);
  co_await peer.closed();
}

// A card cannot read a list, or into one, so those need the sender's help.
RDMA_TEST(card_failures, a_sender_that_stalls_in_a_list_stops_no_shared_worker) {
  worker shared(loop, ucx);
  acceptor entrance(shared, "127.0.0.1", 0);
  auto [near, far] = co_await when_all(connect(loop, ucx, "127.0.0.1", entrance.port()), entrance.accept());
  door = std::move(entrance);
  for (const bool sends_a_list : {true, false}) {
    const auto child = start("send_pieces", sends_a_list ? 2 : 1);
    auto peer = co_await door.accept();
    co_await shared.tag_probe(1);
    child.stop();
    bytes room(16 * mib);
    const std::array<mutable_buffer, 2> halves{std::span(room).first(8 * mib), std::span(room).last(8 * mib)};
    std::error_code code;
    if (sends_a_list) code = co_await error_of(with_timeout(1s, shared.tag_recv(room, 1)));
    if (!sends_a_list) code = co_await error_of(with_timeout(1s, shared.tag_recv(halves, 1)));
    EXPECT_TRUE(code ? code == errc::timed_out : same(room, pattern(room.size()))) << code.message();
    std::ranges::fill(room, std::byte());
    child.signal(SIGCONT);
    co_await sleep_for(500ms);
    EXPECT_TRUE(same(room, bytes(room.size())));
    co_await when_all(near.tag_send({}, 2), shared.tag_recv(mutable_buffer(), 2));
  }
}

ROLE(send_a_lot) {
  const bytes data = pattern(argument);
  co_await peer.tag_send(data, 1);
  co_await peer.closed();
}

RDMA_TEST(card_failures, a_cancelled_receive_that_the_card_is_filling_stops_no_shared_worker) {
  const context impatient(config_for(GetParam()), {.cancel_grace = 0s});
  worker shared(loop, impatient);
  door = acceptor(shared, "127.0.0.1", 0);
  const auto child = start("send_a_lot", 32 * mib);
  auto peer = co_await door.accept();
  co_await shared.tag_probe(1);
  bytes room(32 * mib);
  co_await with_timeout(1ms, shared.tag_recv(room, 1));
  EXPECT_TRUE(same(room, pattern(room.size())));
  EXPECT_FALSE(peer.error());
}

struct cut_link : transport_test {
  void SetUp() override {
    if (!port.starts_with("rxe")) GTEST_SKIP() << "only Soft-RoCE's links are the tests' own";
  }
  void TearDown() override {
    if (IsSkipped()) return;
    process ip({"ip", "link", "set", interface, "up"});
    run(ip.wait());
    run(eventually([this] { return !interface_of(port).empty(); }));
  }

  const std::string port = GetParam() == "rails" ? rdma_ports().substr(rdma_port().size() + 1) : rdma_port();
  const std::string interface = interface_of(port);
};

task<> send_for_ever(endpoint& peer) {
  const bytes data(4 * mib);
  for (;;) co_await peer.tag_send(data, 1);
}

task<> receive_for_ever(endpoint& peer) {
  for (;;) co_await peer.tag_recv_message(1);
}

RDMA_TEST(cut_link, fails_both_ends_of_a_transfer_within_the_host_timeout) {
  auto [a, b] = co_await connected();
  task_group ends;
  const auto expect_lost = [](std::error_code code) { EXPECT_EQ(code, errc::peer_lost); };
  ends.spawn(error_of(send_for_ever(a)), expect_lost);
  ends.spawn(error_of(receive_for_ever(b)), expect_lost);
  co_await sleep_for(300ms);
  const auto before = clock::now();
  process ip({"ip", "link", "set", interface, "down"});
  co_await with_timeout(connect_options().host_timeout, ends.join());
  std::cout << "the error took " << (clock::now() - before) / 1ms << " ms\n";
}

struct stalled_wire_up : transport_test {
  static constexpr const char* drops_datagrams = "UCX_UD_VERBS_ETH_DGID_CHECK";

  void SetUp() override {
    if (!ucx_version().starts_with("1.13.") || !rdma_port().starts_with("rxe"))
      GTEST_SKIP() << "only UCX 1.13 on Soft-RoCE can be made to stall";
  }
};

RDMA_TEST(stalled_wire_up, makes_connecting_time_out) {
  ::setenv(drops_datagrams, "y", 1);
  const context stalling(config_for(GetParam()));
  const connect_options brief{.handshake_timeout = 3s};
  {
    acceptor entrance(loop, stalling, "127.0.0.1", 0);
    EXPECT_FAILS(errc::timed_out, connect(loop, stalling, "127.0.0.1", entrance.port(), brief));
    co_await sleep_for(500ms);
    worker server(loop, stalling);
    worker client(loop, stalling);
    entrance = acceptor(server, "127.0.0.1", 0);
    EXPECT_FAILS(errc::timed_out, connect(client, "127.0.0.1", entrance.port(), brief));
    co_await sleep_for(500ms);
  }
  ::setenv(drops_datagrams, "n", 1);
  co_await connected();
}

ROLE(show_an_address) {
  const worker own(loop, ucx);
  const auto bytes = own.address().serialise();
  co_await peer.tag_send(bytes, 0);
  co_await peer.closed();
}

RDMA_TEST(card_failures, a_peer_that_died_before_its_address_was_used_is_not_awaited_for_long) {
  auto child = start("show_an_address");
  auto first = co_await door.accept();
  const auto shown = co_await first.tag_recv_message(0);
  child.signal(SIGKILL);
  co_await child.wait();
  worker own(loop, ucx);
  // As a plain peer, whose process is not watched.
  endpoint peer(own, address::from_native(address::parse(shown.data).native_bytes()));
  EXPECT_FAILS(errc::peer_lost, with_timeout(40s, peer.tag_send_sync({}, 1)));
}

// UCX's keepalive would take it for dead within 50 s. This comes last, since other tests run while it waits.
RDMA_TEST(card_failures, a_peer_that_is_stopped_for_long_stays_connected) {
  worker shared(loop, ucx);
  acceptor entrance(shared, "127.0.0.1", 0);
  const auto first = start("take_one", 8);
  auto by_default = co_await door.accept();
  door = std::move(entrance);
  const auto second = start("take_one", 8);
  auto on_explicit = co_await door.accept();
  for (const process* each : {&first, &second}) each->stop();
  co_await sleep_for(75s);
  for (const process* each : {&first, &second}) each->signal(SIGCONT);
  const bytes data = pattern(8);
  for (endpoint* each : {&by_default, &on_explicit}) {
    co_await each->tag_send(data, 1);
    const std::error_code end = co_await each->closed();
    EXPECT_EQ(end, errc::closed);
  }
}

}  // namespace
}  // namespace coucx::testing
