// Counts every call to malloc, UCX's included, so it is a program of its own.

#include <malloc.h>

#include <atomic>

#include "harness.hpp"

namespace {
std::atomic<std::size_t> allocations = 0;
thread_local std::size_t refused_from = SIZE_MAX;  // Blocks of this size and above cannot be had.
}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): glibc's own allocator
extern "C" void* __libc_malloc(std::size_t size);

extern "C" void* malloc(std::size_t size) noexcept {
  ++allocations;
  return size < refused_from ? __libc_malloc(size) : nullptr;
}

namespace coucx::testing {
namespace {

using steady_state = transport_test;

task<> nested_send(endpoint& peer, const_buffer data) { co_await peer.tag_send(data, 1); }

TRANSPORT_TEST(steady_state, operations_and_nested_tasks_allocate_nothing) {
  auto [a, b] = co_await connected();
  channel out(a);
  channel in(b);
  rpc_client client(a);
  rpc_server server;
  server.handle(0, [](message request) -> task<message> { co_return request; });
  task_group serving;
  serving.spawn(server.serve(b));
  buffer_pool pool(ucx);
  bytes heap(8 * kib);
  const local_memory memory(ucx, heap);
  const remote_memory remote(a, memory.descriptor());
  bytes room(4 * kib);

  std::size_t before = 0;
  for (std::size_t round = 0; round < 4000; ++round) {
    if (round == 2000) before = allocations;
    const auto data = std::span(room).first(round % 2 == 0 ? 8 : room.size());
    co_await when_all(nested_send(a, data), with_timeout(10s, b.tag_recv(data, 1)));
    co_await when_all(a.stream_send(data), b.stream_recv_exactly(data));
    co_await when_all(a.am_send(1, "header"sv, data), b.am_recv(1));
    co_await when_all(a.put(data, remote), a.get(data, remote), a.atomic_fetch_add(remote, 8184, 1));
    co_await when_all(out.send(data), in.recv());
    auto pooled = co_await pool.acquire(data.size());
    co_await when_all(out.send(std::move(pooled)), in.recv());
    co_await client.call(0, data);
    const auto refused = co_await as_result(a.put(data, remote, heap.size()));
    const auto late = co_await as_result(with_timeout(0s, b.tag_recv(data, 2)));
    if (refused || late) ADD_FAILURE();
  }
  EXPECT_EQ(allocations - before, 0U);
  EXPECT_GT(before, 0U) << "the counter is not in use";
  server.shutdown();
  co_await serving.join();
}

using shortage = transport_test;

TRANSPORT_TEST(shortage, serving_a_get_without_memory_fails_that_connection_alone) {
  auto [a, b] = co_await connected();
  auto [c, d] = co_await connected();
  bytes heap(8000);
  bytes room(heap.size());
  const local_memory memory(ucx, heap);
  const remote_memory remote(a, memory.descriptor());
  co_await when_all(c.tag_send({}, 1), d.tag_recv(mutable_buffer(), 1));
  std::vector<detail::block> cached;
  cached.reserve(100);
  while (cached.size() < 100) cached.emplace_back(heap.size());
  refused_from = heap.size();
  EXPECT_FAILS(errc::peer_lost, a.get(room, remote));
  refused_from = SIZE_MAX;
  EXPECT_EQ(b.error(), errc::no_resources);
  co_await when_all(c.tag_send({}, 1), d.tag_recv(mutable_buffer(), 1));
}

TEST(recycler, a_power_of_two_and_a_header_share_a_block_that_holds_them) {
  for (std::size_t size = 16 * kib; size <= 64 * mib; size *= 2) {
    const void* plain = detail::block(size).data();
    const detail::block headed(size + 12);
    EXPECT_EQ(headed.data(), plain);
    for (const std::size_t longer : {size + (size >> 10), size + (size >> 10) + 2, size + (size >> 8)}) {
      const detail::block room(longer);
      EXPECT_GE(::malloc_usable_size(room.data()), longer);
    }
  }
}

}  // namespace
}  // namespace coucx::testing
