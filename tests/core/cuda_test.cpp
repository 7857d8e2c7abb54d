// Device memory between two processes. These tests need a GPU, and a UCX that was built for it.

#include <cuda_runtime_api.h>

#include "harness.hpp"
#include "site.hpp"

namespace coucx::testing {
namespace {

constexpr std::size_t room = 20 * mib;
constexpr std::array sizes{std::size_t{1}, std::size_t{64}, 5 * kib, 40 * kib, 100 * kib, (9 * mib) + 3};

enum class place : std::uint8_t { heap, pinned, device, managed, allocated };
constexpr std::array places{place::heap, place::pinned, place::device, place::managed, place::allocated};

void must(cudaError_t code) {
  if (code == cudaSuccess) code = cudaDeviceSynchronize();
  if (code != cudaSuccess) throw std::runtime_error(cudaGetErrorString(code));
}

/// Memory in one of the places where a program may keep it. Only `allocated` tells coucx what it is.
class storage {
 public:
  storage(const context& ucx, place where) {
    void* start = nullptr;
    if (where == place::allocated) {
      registered_ = local_memory::allocate(ucx, room, access::read_write, memory_type::cuda);
      whole_ = registered_;
      return;
    }
    if (where == place::heap) owned_ = {start = std::malloc(room), std::free};
    if (where == place::pinned) must(cudaMallocHost(&start, room));
    if (where == place::device) must(cudaMalloc(&start, room));
    if (where == place::managed) must(cudaMallocManaged(&start, room));
    if (!owned_) owned_ = {start, where == place::pinned ? cudaFreeHost : cudaFree};
    whole_ = {start, room};
  }

  [[nodiscard]] mutable_buffer first(std::size_t size) const { return whole_.slice(0, size); }
  [[nodiscard]] std::array<mutable_buffer, 2> halves(std::size_t size) const {
    return {whole_.slice(0, size / 2), whole_.slice(size / 2, size - (size / 2))};
  }
  void write(const bytes& data) const {
    must(cudaMemcpy(whole_.data(), data.data(), data.size(), cudaMemcpyDefault));
  }
  /// Gives the first bytes, and zeroes them.
  [[nodiscard]] bytes take(std::size_t size) const {
    bytes held(size);
    must(cudaMemcpy(held.data(), whole_.data(), size, cudaMemcpyDefault));
    write(bytes(size));
    return held;
  }

 private:
  std::shared_ptr<void> owned_;
  local_memory registered_;
  mutable_buffer whole_;
};

enum class family : std::uint8_t { tag, tag_pieces, stream, active, active_pieces, channel };
constexpr std::array families{family::tag,    family::tag_pieces,    family::stream,
                              family::active, family::active_pieces, family::channel};

/// One side of the connection.
struct side {
  task<> send(family how, const storage& from, std::size_t size) {
    const std::array<const_buffer, 2> pieces{from.halves(size)[0], from.halves(size)[1]};
    if (how == family::tag) co_await peer.tag_send(from.first(size), 1);
    if (how == family::tag_pieces) co_await peer.tag_send(pieces, 1);
    if (how == family::stream) co_await peer.stream_send(from.first(size));
    if (how == family::active) co_await peer.am_send(1, "header"sv, from.first(size));
    if (how == family::active_pieces) co_await peer.am_send(1, "header"sv, pieces);
    if (how == family::channel) co_await pipe.send(from.first(size));
  }

  task<> receive(family how, const storage& into, std::size_t size) {
    const auto pieces = into.halves(size);
    if (how == family::tag) co_await here.tag_recv(peer, into.first(size), 1);
    if (how == family::tag_pieces && here.shared() != nullptr) co_await here.shared()->tag_recv(pieces, 1);
    if (how == family::tag_pieces && here.shared() == nullptr) co_await peer.tag_recv(pieces, 1);
    if (how == family::stream) co_await peer.stream_recv_exactly(into.first(size));
    if (how == family::active || how == family::active_pieces) {
      auto announced = co_await peer.am_recv_header(1);
      co_await (how == family::active ? announced.fetch(into.first(size)) : announced.fetch(pieces));
    }
    if (how == family::channel) {
      const auto got = co_await pipe.recv();
      into.write({got.begin(), got.end()});
    }
  }

  task<remote_memory> import() {
    const auto described = co_await here.tag_recv_message(peer, 0);
    co_return remote_memory(peer, memory_descriptor::parse(described.data));
  }

  site& here;
  endpoint peer;
  channel pipe{peer};
};

config config_with_gpu(std::string_view transport) {
  config settings;
  if (transport == "tcp") settings.modify("TLS", "tcp,cuda_copy");
  return settings;
}

/// Registers a program that dials the test in the way that `COUCX_TEST_WAY` gives, and then plays `part`.
template <task<> (*Part)(side&)>
bool add_part(std::string_view name) {
  return add_program(name, [](std::string_view transport, std::uint16_t port) {
    must(cudaFree(nullptr));
    event_loop loop;
    site here(loop, config_with_gpu(transport), static_cast<way>(std::stoi(std::getenv("COUCX_TEST_WAY"))));
    side ours{here, loop.run(here.dial(port))};
    loop.run(with_timeout(120s, Part(ours)));
    std::ignore = loop.run(error_of(ours.peer.close()));
    return 0;
  });
}

struct cuda : loop_test, ::testing::WithParamInterface<std::tuple<std::string, way>> {
  void SetUp() override {
    int devices = 0;
    if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) GTEST_SKIP() << "there is no GPU";
    must(cudaFree(nullptr));  // UCX needs the thread to have a CUDA context.
    if (!context().to_string().contains("cuda_copy")) GTEST_SKIP() << "this UCX has no CUDA support";
    here.emplace(loop, config_with_gpu(transport()), how());
  }

  /// Starts the other process, and runs `part` against it.
  void meet(const std::string& other, task<> (*part)(side&, process&)) {
    process child({own_path(), "--role", other, transport(), std::to_string(here->listen()), "0"},
                  {"COUCX_TEST_WAY=" + std::to_string(std::to_underlying(how()))});
    side ours{*here, run(here->accept())};
    run(part(ours, child));
    if (ours.peer.error() && ours.peer.error() != errc::closed) return;
    run(ours.peer.close());
    EXPECT_EQ(run(child.wait()), 0);
  }

  [[nodiscard]] static const std::string& transport() { return std::get<0>(GetParam()); }
  [[nodiscard]] static way how() { return std::get<1>(GetParam()); }
  [[nodiscard]] static bool is_by_ipc() { return transport() == "shm" && how() != way::shared_worker; }

  std::optional<site> here;
};

INSTANTIATE_TEST_SUITE_P(, cuda,
                         ::testing::Combine(::testing::Values("shm", "tcp"),
                                            ::testing::Values(way::chosen, way::shared_worker,
                                                              way::shared_fate)),
                         [](const auto& each) {
                           return std::format("{}_way_{}", std::get<0>(each.param),
                                              std::to_underlying(std::get<1>(each.param)));
                         });

task<> echo_through_device(side& ours) {
  const storage memory(ours.here.ucx(), place::device);
  for (std::size_t turn = 0; turn < places.size(); ++turn) {
    for (const auto [how, size] : std::views::cartesian_product(families, sizes)) {
      co_await ours.receive(how, memory, size);
      co_await ours.send(how, memory, size);
    }
  }
}
const bool added_echo = add_part<echo_through_device>("echo");

TEST_P(cuda, every_family_carries_every_kind_of_memory) {
  meet("echo", [](side& ours, process&) -> task<> {
    std::uint64_t seed = 0;
    for (const place where : places) {
      const storage from(ours.here.ucx(), where);
      const storage into(ours.here.ucx(), where);
      for (const auto [how, size] : std::views::cartesian_product(families, sizes)) {
        SCOPED_TRACE(std::format("place {}, family {}, {} bytes", std::to_underlying(where),
                                 std::to_underlying(how), size));
        const bytes expected = pattern(size, ++seed);
        from.write(expected);
        EXPECT_FAILS(std::error_code(), when_all(ours.send(how, from, size), ours.receive(how, into, size)));
        EXPECT_TRUE(same(into.take(size), expected));
        if (HasFailure()) co_return;
      }
    }
  });
}

/// Offers a region in each place in turn, and releases it when it is told to.
task<> own_regions(side& ours) {
  for (const place where : places) {
    const storage memory(ours.here.ucx(), where);
    memory.write(pattern(room));
    {
      const local_memory region(ours.here.ucx(), memory.first(room));
      const auto described = region.descriptor().serialise();
      co_await ours.peer.tag_send(described, 0);
      co_await ours.pipe.recv();
    }
    co_await ours.pipe.send(memory.first(100));
  }
}
const bool added_owner = add_part<own_regions>("owner");

task<> check_accesses(side& ours, const remote_memory& remote, const storage& local) {
  for (const std::size_t size : sizes) {
    SCOPED_TRACE(size);
    const bytes expected = pattern(size, size);
    local.write(expected);
    co_await ours.peer.put(local.first(size), remote, 128);
    co_await ours.peer.flush();
    EXPECT_TRUE(same(local.take(size), expected));
    co_await ours.peer.get(local.first(size), remote, 128);
    EXPECT_TRUE(same(local.take(size), expected));
  }
  constexpr std::size_t block = 4 * kib;
  constexpr std::size_t count = 300;
  std::vector<write_block> writes;
  std::vector<read_block> reads;
  for (std::size_t i = 0; i < count; ++i) {
    const mutable_buffer part = local.first(room).slice(i * block, block);
    writes.push_back({part, remote, 2 * (count - i) * block});
    reads.push_back({part, remote, 2 * (count - i) * block});
  }
  const bytes expected = pattern(count * block, 7);
  local.write(expected);
  co_await ours.peer.put(writes);
  EXPECT_TRUE(same(local.take(expected.size()), expected));
  co_await ours.peer.get(reads);
  EXPECT_TRUE(same(local.take(expected.size()), expected));
  EXPECT_FAILS(errc::out_of_bounds, ours.peer.get(local.first(2), remote, room - 1));
}

TEST_P(cuda, puts_gets_and_lists_reach_every_kind_of_memory) {
  meet("owner", [](side& ours, process&) -> task<> {
    for (const place theirs : places) {
      const remote_memory remote = co_await ours.import();
      for (const place where : places) {
        SCOPED_TRACE(
            std::format("from place {} to {}", std::to_underlying(where), std::to_underlying(theirs)));
        const storage local(ours.here.ucx(), where);
        EXPECT_FAILS(std::error_code(), check_accesses(ours, remote, local));
      }
      co_await ours.pipe.send("release"sv);
      const auto untouched = co_await ours.pipe.recv();
      EXPECT_TRUE(same(untouched, pattern(100)));
      if (how() == way::shared_fate) continue;
      const storage local(ours.here.ucx(), place::device);
      EXPECT_FAILS(errc::region_released, ours.peer.get(local.first(mib), remote));
    }
  });
}

/// Offers device memory as a region, and then sends it for ever.
task<> offer_and_send(side& ours) {
  const storage memory(ours.here.ucx(), place::device);
  memory.write(pattern(room));
  const local_memory region(ours.here.ucx(), memory.first(room));
  const auto described = region.descriptor().serialise();
  co_await ours.peer.tag_send(described, 0);
  while (co_await as_result(ours.peer.am_send(1, {}, memory.first(room)))) {
  }
}
const bool added_sender = add_part<offer_and_send>("sender");

// Pieces that went through the host would need the other process to run.
TEST_P(cuda, on_one_host_a_get_and_a_large_message_go_from_device_to_device) {
  if (!is_by_ipc()) GTEST_SKIP() << "this connection does not use shared memory";
  meet("sender", [](side& ours, process& child) -> task<> {
    const storage local(ours.here.ucx(), place::device);
    const remote_memory remote = co_await ours.import();
    EXPECT_EQ(remote.path(), rma_path::native);
    co_await ours.peer.get(local.first(1), remote);
    auto announced = co_await ours.peer.am_recv_header(1);
    child.stop();
    EXPECT_FAILS(std::error_code(), with_timeout(5s, ours.peer.get(local.first(room), remote)));
    EXPECT_TRUE(same(local.take(room), pattern(room)));
    EXPECT_FAILS(std::error_code(), with_timeout(5s, announced.fetch(local.first(room))));
    EXPECT_TRUE(same(local.take(room), pattern(room)));
    ours.peer.abort();
  });
}

task<> receive_and_get_for_ever(side& ours, const remote_memory& remote, const storage& local) {
  for (;;) {
    co_await ours.receive(family::active, local, room);
    co_await ours.peer.get(local.first(room), remote);
  }
}

TEST_P(cuda, a_peer_that_is_killed_in_mid_transfer_gives_an_error) {
  if (how() == way::shared_fate) GTEST_SKIP() << "shared fate promises nothing";
  meet("sender", [](side& ours, process& child) -> task<> {
    const storage local(ours.here.ucx(), place::device);
    const remote_memory remote = co_await ours.import();
    task_group killer;
    killer.spawn([](const process& victim) -> task<> {
      co_await sleep_for(200ms);
      victim.signal(SIGKILL);
    }(child));
    EXPECT_FAILS(errc::peer_lost, with_timeout(5s, receive_and_get_for_ever(ours, remote, local)));
    local.write(pattern(room, 1));
    EXPECT_TRUE(same(local.take(room), pattern(room, 1))) << "our own CUDA context still works";
  });
}

task<> send_from_pool(side& ours) {
  buffer_pool pool(ours.here.ucx(), {.type = memory_type::cuda});
  for (const std::size_t size : sizes) {
    for (const bool is_lent : {false, true}) {
      auto buffer = co_await pool.acquire(size);
      must(cudaMemcpy(buffer.data(), pattern(size).data(), size, cudaMemcpyDefault));
      if (is_lent)
        co_await ours.pipe.lend(std::move(buffer));
      else
        co_await ours.pipe.send(std::move(buffer));
    }
  }
  co_await ours.pipe.recv();
}
const bool added_pool = add_part<send_from_pool>("pool");

TEST_P(cuda, a_pool_of_device_memory_feeds_a_channel) {
  meet("pool", [](side& ours, process&) -> task<> {
    for (const std::size_t size : sizes) {
      for (int copy = 0; copy < 2; ++copy) {
        const auto got = co_await ours.pipe.recv();
        EXPECT_TRUE(same(got, pattern(size))) << size;
      }
    }
    co_await ours.pipe.send("done"sv);
  });
}

}  // namespace
}  // namespace coucx::testing
