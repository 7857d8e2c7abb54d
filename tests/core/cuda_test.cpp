#include <cuda_runtime_api.h>

#include "harness.hpp"

namespace coucx::testing {
namespace {

struct cuda : loop_test {
  void SetUp() override {
    int devices = 0;
    if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) GTEST_SKIP() << "there is no GPU";
    ASSERT_EQ(cudaFree(nullptr), cudaSuccess);  // UCX needs the thread to have a CUDA context.
    if (context().to_string().find("cuda_copy") == std::string::npos)
      GTEST_SKIP() << "this UCX has no CUDA support";
  }
};

/// Gives what the device memory holds, and zeroes it.
bytes take(const local_memory& memory) {
  bytes host(memory.size());
  EXPECT_EQ(cudaMemcpy(host.data(), memory.data(), host.size(), cudaMemcpyDeviceToHost), cudaSuccess);
  EXPECT_EQ(cudaMemset(memory.data(), 0, memory.size()), cudaSuccess);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  return host;
}

LOOP_TEST(cuda, device_memory_travels_by_tag_active_message_and_rma) {
  const context ucx;
  acceptor door(loop, ucx, "127.0.0.1", 0);
  auto [a, b] = co_await when_all(connect(loop, ucx, "127.0.0.1", door.port()), door.accept());
  for (const std::size_t size : {std::size_t{64}, 4 * mib}) {
    const bytes expected = pattern(size);
    const auto from = local_memory::allocate(ucx, size, access::none, memory_type::cuda);
    const auto to = local_memory::allocate(ucx, size, access::read_write, memory_type::cuda);
    EXPECT_EQ(cudaMemcpy(from.data(), expected.data(), size, cudaMemcpyHostToDevice), cudaSuccess);

    co_await when_all(a.tag_send(from, 1), b.tag_recv(to, 1));
    EXPECT_TRUE(same(take(to), expected));

    task_group sender;
    sender.spawn(a.am_send(1, {}, from));
    auto announced = co_await b.am_recv_header(1);
    co_await when_all(announced.fetch(to), sender.join());
    EXPECT_TRUE(same(take(to), expected));

    const remote_memory remote(a, to.descriptor());
    co_await a.put(from, remote);
    co_await a.flush();
    take(from);
    co_await a.get(from, remote);
    EXPECT_TRUE(same(take(from), expected));

    channel out(a, size == 64 ? 0 : 1);
    channel in(b, size == 64 ? 0 : 1);
    const auto [none, got] = co_await when_all(out.send(const_buffer(to.data(), size)), in.recv());
    EXPECT_TRUE(same(got, expected)) << "a plain pointer is recognised";
  }
}

}  // namespace
}  // namespace coucx::testing
