// Failures that only a card has. Those that every transport has are in tests/failure.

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

// UCX's keepalive would take it for dead within 50 s.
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

// On Soft-RoCE, this setting makes UCX 1.13 drop the datagrams that it connects with.
RDMA_TEST(card_failures, connecting_times_out_if_ucx_stalls) {
  if (!ucx_version().starts_with("1.13.") || !rdma_port().starts_with("rxe")) co_return;
  config settings = config_for(GetParam());
  const context stalling(std::move(settings.modify("ETH_DGID_CHECK", "y")));
  acceptor entrance(loop, stalling, "127.0.0.1", 0);
  EXPECT_FAILS(errc::timed_out,
               connect(loop, stalling, "127.0.0.1", entrance.port(), {.handshake_timeout = 4s}));
  co_await sleep_for(500ms);
  co_await connected();
}

}  // namespace
}  // namespace coucx::testing
