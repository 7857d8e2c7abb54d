// What cards may do to memory: which keys work, and what is registered.

#include <sys/mman.h>
#include <sys/wait.h>

#include <thread>

#include "harness.hpp"
#include "verbs_counter.hpp"

namespace coucx::testing {
namespace {

using card_memory = transport_test;

task<> pass_a_message(endpoint& from, endpoint& to) {
  co_await when_all(from.tag_send({}, 9), to.tag_recv(mutable_buffer(), 9));
}

task<> expect_released(endpoint& peer, const remote_memory& remote) {
  std::uint64_t word = 1;
  EXPECT_FAILS(errc::region_released, peer.put(bytes_of(word), remote));
  EXPECT_FAILS(errc::region_released, peer.get(bytes_of(word), remote));
  EXPECT_FAILS(errc::region_released, peer.atomic_add(remote, 0, word));
  EXPECT_FALSE(peer.error());
}

RDMA_TEST(card_memory, a_peer_hears_of_a_release_on_any_thread_and_keeps_its_connection) {
  auto [a, b] = co_await connected();
  for (const bool on_this_thread : {true, false}) {
    bytes heap = pattern(64 * kib);
    local_memory memory(ucx, heap);
    const remote_memory remote(a, memory.descriptor());
    EXPECT_EQ(remote.path(), rma_path::native);
    co_await when_all(a.put(std::span(heap).first(8), remote), a.flush());
    co_await pass_a_message(a, b);
    if (on_this_thread) {
      memory = {};
    } else {
      std::thread([&] { memory = {}; }).join();
      co_await sleep_for(1ms);
    }
    co_await pass_a_message(b, a);
    co_await expect_released(a, remote);
    co_await pass_a_message(a, b);
    EXPECT_TRUE(same(heap, pattern(heap.size())));
  }
}

/// Describes two regions and releases the first. It releases the second when it is resumed, without running
/// its loop.
ROLE(release_and_stop) {
  bytes heap = pattern(8 * kib);
  local_memory first(ucx, heap);
  local_memory second(ucx, heap);
  const std::array described{first.descriptor().serialise(), second.descriptor().serialise()};
  first = {};
  for (const auto& each : described) co_await peer.tag_send(each, 0);
  co_await peer.flush();
  ::raise(SIGSTOP);
  second = {};
  ::raise(SIGSTOP);
}

RDMA_TEST(card_memory, telling_a_live_region_from_a_released_one_takes_no_help_from_its_owner) {
  const auto child = start("release_and_stop");
  auto peer = co_await door.accept();
  const auto [stale, live] = co_await when_all(peer.tag_recv_message(0), peer.tag_recv_message(0));
  co_await eventually([&] { return child.has_stopped(); });
  const remote_memory gone(peer, memory_descriptor::parse(stale.data));
  const remote_memory there(peer, memory_descriptor::parse(live.data));
  bytes got(8 * kib);
  EXPECT_FAILS(errc::region_released, peer.put(got, gone));
  co_await peer.get(got, there);
  EXPECT_TRUE(same(got, pattern(got.size())));
  child.signal(SIGCONT);
  co_await eventually([&] { return child.has_stopped(); });
  co_await sleep_for(2ms);
  EXPECT_FAILS(errc::region_released, peer.put(got, there));
  EXPECT_FALSE(peer.error());
}

RDMA_TEST(card_memory, a_put_that_races_a_release_changes_nothing_and_harms_nobody_else) {
  auto [near, far] = co_await connected();
  auto [a, b] = co_await connected();
  bytes heap(mib);
  const bytes kept = pattern(heap.size());
  // The cache holds these bytes for past transfers, for one in flight and for another region.
  co_await when_all(near.tag_send(kept, 1), far.tag_recv(heap, 1));
  local_memory memory(ucx, heap);
  const remote_memory remote(a, memory.descriptor());
  const local_memory twin(ucx, heap);
  const remote_memory through_twin(near, twin.descriptor());
  task_group in_flight;
  in_flight.spawn(far.tag_send(memory, 2));
  in_flight.spawn(far.tag_send(heap, 2));
  co_await when_all(a.put(std::span(kept).first(8), remote), a.flush());

  memory = {};
  remote.state()->news = {};  // As if the news were still on its way.
  const bytes zeros(heap.size());
  EXPECT_FAILS(errc::peer_lost, when_all(a.put(zeros, remote), a.flush()));
  EXPECT_TRUE(same(heap, kept));

  bytes got(heap.size());
  co_await when_all(near.tag_recv(got, 2), near.tag_recv_message(2), in_flight.join());
  co_await near.get(got, through_twin);
  EXPECT_TRUE(same(got, kept));
}

RDMA_TEST(card_memory, a_forked_child_keeps_the_pages_that_are_registered) {
  // Every UCP context opens the cards, also one that will not use them, and any can decide for the process.
  const context near(config_for("cards"));
  acceptor entrance(loop, near, "127.0.0.1", 0);
  const auto on_one_host =
      co_await when_all(connect(loop, near, "127.0.0.1", entrance.port()), entrance.accept());
  const context together(config_for(GetParam()), {.shared_fate = true});
  auto [a, b] = co_await connected();
  bytes heap = pattern(100);
  const local_memory memory(ucx, heap);
  const remote_memory remote(a, memory.descriptor());
  const pid_t child = ::fork();
  if (child == 0) ::_exit(same(heap, pattern(100)) ? 0 : 1);
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  co_await when_all(a.put("!"sv, remote), a.flush());
  EXPECT_EQ(heap[0], std::byte{'!'});
  EXPECT_TRUE(take_complaints().empty());
}

RDMA_TEST(card_memory, peers_on_one_host_map_and_lend_as_they_would_without_a_card) {
  const context with_card(config_for("cards"));
  acceptor entrance(loop, with_card, "127.0.0.1", 0);
  auto [a, b] = co_await when_all(connect(loop, with_card, "127.0.0.1", entrance.port()), entrance.accept());
  EXPECT_EQ(transport_of(a), "shm");
  const auto memory = local_memory::allocate(with_card, mib);
  channel out(a);
  channel in(b);
  for (int i = 0; i < 3; ++i) co_await when_all(out.send(memory), in.recv());
  task_group lending;
  lending.spawn(out.send(memory));
  EXPECT_TRUE(out.state()->sender.has_loans());
  co_await when_all(lending.join(), in.recv());
  EXPECT_EQ(verbs_so_far().registrations, 0U);
  EXPECT_EQ(remote_memory(a, memory.descriptor()).path(), rma_path::mapped);
}

task<message> echo(message request) { co_return request; }

struct both_ends {
  both_ends(const context& ucx, endpoint& near, endpoint& far)
      : a(near), b(far), target(local_memory::allocate(ucx, mib)) {
    server.handle(0, echo);
    serving.spawn(server.serve(b));
  }

  endpoint& a;
  endpoint& b;
  local_memory target;
  remote_memory remote{a, target.descriptor()};
  channel out{a};
  channel in{b};
  rpc_client client{a};
  rpc_server server;
  task_group serving;
};

task<> fetch_into(endpoint& peer, mutable_buffer room) {
  auto announced = co_await peer.am_recv_header(1);
  co_await announced.fetch(room);
}

task<> transfer_in_every_family(both_ends& on, const_buffer data, mutable_buffer room) {
  const std::size_t half = data.size() / 2;
  const std::array pieces{data.slice(0, half), data.slice(half, half)};
  const std::array rooms{room.slice(0, half), room.slice(half, half)};
  co_await when_all(on.a.tag_send(data, 1), on.b.tag_recv(room, 1));
  co_await when_all(on.a.tag_send(pieces, 1), on.b.tag_recv(rooms, 1));
  co_await when_all(on.a.tag_send_sync(data, 1), on.b.tag_recv(room, 1));
  co_await when_all(on.a.am_send(1, data.slice(0, 500), data.slice(0, 8)), on.b.am_recv(1));
  co_await when_all(on.a.stream_send(data), on.b.stream_recv_exactly(room));
  co_await when_all(on.a.stream_send(pieces), on.b.stream_recv_exactly(rooms));
  co_await when_all(on.a.am_send(1, {}, data), on.b.am_recv(1));
  co_await when_all(on.a.am_send(1, {}, pieces), fetch_into(on.b, room));
  co_await when_all(on.out.send(data), on.in.recv());
  co_await on.client.call(0, data);
  co_await on.a.put(data, on.remote);
  on.a.fence();
  co_await on.a.get(room, on.remote);
  EXPECT_TRUE(same(room, data)) << data.size();
}

RDMA_TEST(card_memory, repeated_transfers_register_nothing) {
  auto [a, b] = co_await connected();
  both_ends on(ucx, a, b);
  const std::uint64_t at_first = verbs_so_far().registrations;
  for (const std::size_t size : {4 * kib, 40 * kib, mib}) {
    const bytes data = pattern(size);
    bytes room(size);
    std::uint64_t before = 0;
    for (int round = 0; round < 7; ++round) {
      if (round == 4) before = verbs_so_far().registrations;
      co_await transfer_in_every_family(on, data, room);
    }
    EXPECT_EQ(verbs_so_far().registrations, before) << size;
  }
  EXPECT_GT(verbs_so_far().registrations, at_first) << "the counter should see the first ones";
}

RDMA_TEST(card_memory, read_only_memory_can_be_sent) {
  auto [a, b] = co_await connected();
  both_ends on(ucx, a, b);
  for (const std::size_t size : {kib / 2, 4 * kib, 40 * kib, mib}) {
    void* data = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    std::memcpy(data, pattern(size).data(), size);
    ::mprotect(data, size, PROT_READ);
    bytes room(size);
    co_await transfer_in_every_family(on, {data, size}, room);
    ::munmap(data, size);
  }
}

RDMA_TEST(card_memory, a_large_message_is_read_in_place_through_every_rail) {
  auto [a, b] = co_await connected();
  const bytes data = pattern(8 * mib);
  bytes room(data.size());
  const std::uint64_t requests = verbs_so_far().work_requests;
  co_await when_all(a.tag_send(data, 1), b.tag_recv(room, 1));
  EXPECT_TRUE(same(room, data));
  EXPECT_LE(verbs_so_far().work_requests - requests, 16U) << "segments would take a thousand";
  const auto rails =
      std::ranges::count_if(verbs_so_far().bytes, [](const auto& moved) { return moved > 2 * mib; });
  EXPECT_EQ(rails, GetParam() == "rails" ? 2 : 1);
}

}  // namespace
}  // namespace coucx::testing
