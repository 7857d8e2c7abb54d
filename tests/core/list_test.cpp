#include <sys/mman.h>
#include <sys/syscall.h>

#include <csignal>
#include <future>
#include <sstream>
#include <thread>

#include "harness.hpp"

namespace coucx::testing {
namespace {

constexpr std::size_t region_size = 3 * mib;

/// A connection to the owner of two regions on the heap and one that is allocated.
struct lists : transport_test {
  task<> set_up(const context& shared) {
    acceptor entrance(loop, shared, "127.0.0.1", 0);
    std::tie(peer, owner) =
        co_await when_all(connect(loop, shared, "127.0.0.1", entrance.port()), entrance.accept());
    regions.clear();
    for (bytes& each : heap) regions.emplace_back(shared, each);
    regions.push_back(local_memory::allocate(shared, region_size));
    for (std::size_t i = 0; i < regions.size(); ++i)
      std::ranges::copy(pattern(region_size, i), regions[i].data());
    remote = memory_catalog::parse(memory_catalog(regions).serialise()).import(peer);
  }

  /// `count` blocks of `size` bytes, with gaps in between on both sides.
  template <class Block>
  auto strided(bytes& local, std::size_t region, std::size_t count, std::size_t size) {
    return std::views::iota(std::size_t{0}, count) |
           std::views::transform([&local, this, region, size](std::size_t i) {
             return Block{std::span(local).subspan(2 * i * size, size), remote[region], 2 * i * size};
           });
  }

  endpoint peer;
  endpoint owner;
  std::array<bytes, 2> heap{bytes(region_size), bytes(region_size)};
  std::vector<local_memory> regions;
  std::vector<remote_memory> remote;
};

struct placed_block {
  std::size_t local;
  std::size_t region;
  std::size_t offset;
  std::size_t size;
};

/// They overlap on neither side. Some are adjacent on one side or both, and some are empty.
std::vector<placed_block> random_blocks(std::mt19937_64& random, std::size_t room) {
  constexpr std::array<std::size_t, 7> limits{1, 9, 700, 700, 9 * kib, 70 * kib, 1500 * kib};
  const std::size_t kinds = 2 + (random() % (limits.size() - 1));
  const std::size_t count = random() % (rdma_port().empty() ? 3000 : 300);
  const auto gap = [&] { return random() % 3 == 0 ? random() % 100 : 0; };
  std::vector<placed_block> blocks;
  std::array<std::size_t, 3> ends{};
  for (std::size_t local = 0, region = 0; blocks.size() < count;) {
    if (random() % 4 == 0) region = random() % ends.size();
    const placed_block next{local + gap(), region, ends.at(region) + gap(),
                            random() % limits.at(random() % kinds)};
    local = next.local + next.size;
    ends.at(region) = next.offset + next.size;
    if (local > room || ends.at(region) > region_size) break;
    blocks.push_back(next);
  }
  if (random() % 2 == 0) std::ranges::shuffle(blocks, random);
  return blocks;
}

TRANSPORT_TEST(lists, random_blocks_match_a_model_on_every_path) {
  std::mt19937_64 random(static_cast<std::uint64_t>(GTEST_FLAG_GET(random_seed)));
  for (const bool shared_fate : {false, true}) {
    const context shared(config_for(GetParam()), {.shared_fate = shared_fate});
    co_await set_up(shared);
    std::array<bytes, 3> model{pattern(region_size, 0), pattern(region_size, 1), pattern(region_size, 2)};
    for (int round = 0; round < (over_rdma() ? 6 : 24); ++round) {
      bytes local = pattern(6 * mib, random());
      bytes wanted = local;
      const bool puts = round % 2 == 0;
      std::vector<read_block> reads;
      std::vector<write_block> writes;
      for (const placed_block& each : random_blocks(random, local.size())) {
        reads.push_back({std::span(local).subspan(each.local, each.size), remote[each.region], each.offset});
        writes.push_back({reads.back().into, remote[each.region], each.offset});
        std::byte* there = model.at(each.region).data() + each.offset;
        puts ? std::copy_n(wanted.data() + each.local, each.size, there)
             : std::copy_n(there, each.size, wanted.data() + each.local);
      }
      auto moving = puts ? peer.put_notify(writes, 1) : peer.get_notify(reads, 1);
      co_await when_all(std::move(moving), owner.tag_recv_message(1));
      EXPECT_TRUE(same(local, wanted)) << round;
      for (std::size_t i = 0; i < model.size(); ++i) EXPECT_TRUE(same(regions[i], model.at(i))) << round;
    }
    co_await when_all(peer.close(), owner.close());
  }
}

TRANSPORT_TEST(lists, any_range_will_do) {
  co_await set_up(ucx);
  bytes local(100);
  co_await peer.get(std::vector<read_block>());
  std::istringstream offsets("7 20");
  auto single_pass =
      std::views::istream<std::size_t>(offsets) | std::views::transform([&](std::size_t offset) {
        return read_block{std::span(local).subspan(offset, 5), remote[0], offset};
      });
  co_await peer.get(single_pass);
  for (const std::size_t offset : {7, 20})
    EXPECT_TRUE(same(std::span(local).subspan(offset, 5), std::span(heap[0]).subspan(offset, 5)));
  auto keeps_its_temporary = peer.put(std::vector<write_block>{{"abc"sv, remote[1], 1}});
  co_await keeps_its_temporary;
  EXPECT_EQ(as_text(std::span(heap[1]).subspan(1, 3)), "abc");
  EXPECT_EQ(peer.counters().bytes_sent, 3U);
  EXPECT_FAILS(errc::invalid_handle, endpoint().get(std::vector<read_block>()));
}

TRANSPORT_TEST(lists, a_bad_block_is_named_and_nothing_moves) {
  co_await set_up(ucx);
  bytes constant(10);
  const local_memory read_only(ucx, constant, access::read);
  const remote_memory denied(peer, read_only.descriptor());
  const remote_memory foreign(owner, read_only.descriptor());
  const remote_memory empty;
  const bytes data(8, std::byte{1});
  for (const auto& [bad, code] :
       {std::pair(write_block{data, remote[2], region_size - 7}, errc::out_of_bounds),
        {{data, remote[0], SIZE_MAX}, errc::out_of_bounds},
        {{data, denied}, errc::access_denied},
        {{data, foreign}, errc::invalid_handle},
        {{data, empty}, errc::invalid_handle}}) {
    std::vector<write_block> blocks;
    blocks.reserve(30'000);
    for (std::size_t i = 0; i < 30'000; ++i) blocks.push_back({data, remote[i % 3], 16 * i});
    blocks[29'998] = bad;
    try {
      co_await peer.put(blocks);
      ADD_FAILURE();
    } catch (const block_error& failure) {
      EXPECT_EQ(failure.code(), code);
      EXPECT_EQ(failure.index(), 29'998U);
      EXPECT_TRUE(failure.context().starts_with("put of block 29998"));
    }
  }
  co_await peer.flush();
  for (std::size_t i = 0; i < regions.size(); ++i) EXPECT_TRUE(same(regions[i], pattern(region_size, i)));
}

TRANSPORT_TEST(lists, a_million_blocks_take_a_bounded_window_and_starve_nothing) {
  co_await set_up(ucx);
  const std::size_t count = over_rdma() ? 20'000 : 1'000'000;
  bytes local(2 * count);
  for (const std::size_t region : {0, 2}) {
    co_await peer.get(strided<read_block>(local, region, 10'000, 1));
    const std::size_t before = heap_in_use().total();
    std::size_t most = before;
    std::size_t trips = 0;
    task_group moving;
    moving.spawn(peer.get(strided<read_block>(local, region, count, 1)));
    for (; !moving.empty(); ++trips) {
      co_await when_all(peer.am_send(1, {}, {}), owner.am_recv(1), peer.atomic_add(remote[1], 0, 1));
      if (trips % 16 == 0) most = std::max(most, heap_in_use().total());
    }
    co_await moving.join();
    EXPECT_GE(trips, 3U);
    EXPECT_LT(most - before, 16 * mib) << "the list itself would take 40 MB";
    std::size_t wrong = 0;
    for (std::size_t i = 0; i < local.size(); ++i)
      wrong += local[i] != (i % 2 == 0 ? regions[region].data()[i] : std::byte()) ? 1 : 0;
    EXPECT_EQ(wrong, 0U);
  }
}

TCP_TEST(lists, adjacent_blocks_are_merged) {
  co_await set_up(ucx);
  bytes local(region_size);
  const auto bytewise = std::views::iota(std::size_t{0}, mib) | std::views::transform([&](std::size_t i) {
                          return read_block{std::span(local).subspan(i, 1), remote[0], i};
                        });
  const std::uint64_t first = peer.state().inflows.new_name();
  co_await peer.get(bytewise);
  EXPECT_LE((peer.state().inflows.new_name() - first) / 2, 10U) << "unmerged, it would take 400 requests";
  EXPECT_TRUE(same(std::span(local).first(mib), std::span(heap[0]).first(mib)));
}

TRANSPORT_TEST(lists, a_fence_a_flush_and_a_close_wait_for_one_that_is_running) {
  co_await set_up(ucx);
  std::uint64_t seed = 10;
  for (const int step : {0, 1, 2}) {
    bytes local = pattern(region_size, ++seed);
    task_group moving;
    for (const std::size_t region : {0, 2})
      moving.spawn(peer.put(strided<write_block>(local, region, 20'000, 64)));
    if (step == 0) peer.fence();
    if (step == 0) co_await when_all(peer.am_send(1, {}, {}), owner.am_recv(1));
    if (step == 1) co_await peer.flush();
    if (step == 2) co_await peer.close();
    constexpr std::size_t last = std::size_t{2} * 19'999 * 64;
    for (const std::size_t region : {0, 2})
      EXPECT_TRUE(same(regions[region].bytes().subspan(last, 64), std::span(local).subspan(last, 64)))
          << step;
    co_await moving.join();
  }
}

TRANSPORT_TEST(lists, cancelling_one_halfway_harms_nothing_else_and_hands_the_buffers_back) {
  co_await set_up(ucx);
  const std::size_t count = over_rdma() ? 50'000 : 500'000;
  for (const std::size_t region : {0, 2}) {
    for (const bool puts : {false, true}) {
      auto local = std::make_unique<bytes>(pattern(2 * count, puts ? 9 : 8));
      task_group moving;
      moving.spawn(puts ? peer.put(strided<write_block>(*local, region, count, 1))
                        : peer.get(strided<read_block>(*local, region, count, 1)),
                   [](std::monostate) { ADD_FAILURE() << "it was not cancelled"; });
      const auto has_moved = [&](std::size_t i) { return (*local)[i] == regions[region].data()[i]; };
      while (!(has_moved(0) && has_moved(2) && has_moved(4))) co_await yield();
      moving.cancel();
      co_await moving.join();
      local.reset();
      co_await peer.flush();
      const bytes settled(regions[region].bytes().begin(), regions[region].bytes().end());
      bytes back(region_size);
      co_await peer.get(back, remote[region]);
      EXPECT_TRUE(same(back, settled));
    }
  }
}

TRANSPORT_TEST(lists, a_release_halfway_fails_the_list_and_no_more_bytes_change) {
  co_await set_up(ucx);
  const std::size_t count = over_rdma() ? 50'000 : 500'000;
  for (const std::size_t region : {0, 2}) {
    bytes local(2 * count, std::byte{7});
    task_group moving;
    moving.spawn(error_of(peer.put(strided<write_block>(local, region, count, 1))),
                 [](std::error_code code) { EXPECT_EQ(code, errc::region_released); });
    while (regions[region].data()[0] != local[0] || regions[region].data()[2] != local[2]) co_await yield();
    regions[region] = {};
    const bytes at_release = heap[0];
    co_await moving.join();
    EXPECT_FAILS(errc::region_released, peer.get(strided<read_block>(local, region, 1000, 1)));
    EXPECT_TRUE(same(heap[0], at_release));
  }
  EXPECT_FALSE(peer.error());
}

TRANSPORT_TEST(lists, a_long_mapped_or_served_get_yields_and_times_out) {
  co_await set_up(ucx);
  if (over_rdma()) co_return;
  const auto large = local_memory::allocate(ucx, 256 * mib);
  const remote_memory source(peer, large.descriptor());
  const auto room = local_memory::allocate(ucx, large.size());
  EXPECT_FAILS(errc::timed_out, with_timeout(1us, peer.get(room, source)));
  co_await peer.get(room.buffer().slice(0, 10), source);
}

SHM_TEST(lists, importing_a_region_again_shares_its_mapping) {
  co_await set_up(ucx);
  const std::byte* first = remote[2].view().data();
  remote.clear();
  const remote_memory again(peer, regions[2].descriptor());
  const remote_memory and_again(peer, regions[2].descriptor());
  EXPECT_TRUE(again.view().data() == first && and_again.view().data() == first);
}

TEST(catalogs, hold_many_regions_and_notice_any_damage) {
  const context ucx;
  std::vector<std::uint64_t> words(5000);
  std::vector<local_memory> regions;
  regions.reserve(words.size());
  for (std::uint64_t& each : words) regions.emplace_back(ucx, bytes_of(each));
  const memory_catalog parsed = memory_catalog::parse(memory_catalog(regions).serialise());
  ASSERT_EQ(parsed.descriptors.size(), words.size());
  EXPECT_EQ(parsed.descriptors.back().remote_address(), reinterpret_cast<std::uintptr_t>(&words.back()));
  const bytes two = memory_catalog(std::span(regions).first(2)).serialise();
  for (std::size_t at = 0; at < two.size(); ++at) {
    bytes damaged = two;
    damaged[at] ^= std::byte{0x10};
    for (const const_buffer& each : {const_buffer(damaged), const_buffer(two).slice(0, at)}) {
      const std::error_code code = thrown_by([&] { std::ignore = memory_catalog::parse(each); }).first;
      EXPECT_TRUE(code == errc::malformed || code == errc::incompatible) << at;
    }
  }
}

/// Publishes a region of the heap. On tag 1 it releases that, reuses the bytes, and stops itself.
ROLE(own_heap) {
  bytes heap = pattern(20 * mib);
  local_memory memory(ucx, heap);
  const auto described = memory.descriptor().serialise();
  co_await peer.tag_send(described, 0);
  co_await peer.tag_recv_message(1);
  memory = {};
  std::ranges::fill(heap, std::byte());
  ::raise(SIGSTOP);
  co_await peer.closed();
}

struct owners : transport_test {
  static task<> expect_readable(endpoint& peer, const remote_memory& remote) {
    const bytes wanted = pattern(remote.size());
    bytes got(wanted.size());
    std::vector<read_block> blocks;
    const std::size_t end = over_rdma() ? 100 * kib : got.size();
    for (std::size_t at = 0; at < end; at += 1024)
      blocks.push_back({std::span(got).subspan(at, 1024), remote, at});
    std::ranges::shuffle(blocks, std::minstd_rand());
    co_await peer.get(blocks);
    EXPECT_TRUE(same(std::span(got).first(end), std::span(wanted).first(end)));
    for (const std::size_t size : {std::size_t{8}, 5 * kib, mib}) {
      bytes some(size);
      co_await peer.get(some, remote, 3);
      EXPECT_TRUE(same(some, std::span(wanted).subspan(3, size)));
    }
  }
};

TRANSPORT_TEST(owners, one_that_is_stopped_stalls_no_reader_but_over_tcp_and_its_release_is_seen) {
  const auto child = start("own_heap");
  auto peer = co_await door.accept();
  const auto remote = co_await region_of(peer);
  bytes got(100 * kib);
  child.stop();
  if (GetParam() == "tcp") EXPECT_FAILS(errc::timed_out, with_timeout(20ms, peer.get(got, remote)));
  if (GetParam() != "tcp") co_await expect_readable(peer, remote);
  child.signal(SIGCONT);
  co_await expect_readable(peer, remote);
  co_await peer.tag_send({}, 1);
  co_await eventually([&] { return child.has_stopped(); });
  if (GetParam() == "tcp") child.signal(SIGCONT);
  if (over_rdma()) co_await sleep_for(500ms);
  const bytes before = got;
  EXPECT_FAILS(errc::region_released, peer.get(got, remote));
  EXPECT_FAILS(errc::region_released, peer.get(std::span(got).first(8), remote));
  EXPECT_TRUE(same(got, before));
}

SHM_TEST(owners, one_whose_memory_the_kernel_will_not_show_serves_it_itself) {
  // The kernel reads no secret memory, for anyone.
  const auto secret = static_cast<int>(::syscall(SYS_memfd_secret, 0));
  if (secret < 0 || ::ftruncate(secret, mib) != 0)
    co_return [] { GTEST_SKIP() << "it needs memfd_secret"; }();
  void* place = ::mmap(nullptr, mib, PROT_READ | PROT_WRITE, MAP_SHARED, secret, 0);
  ::close(secret);
  if (place == MAP_FAILED) co_return [] { GTEST_SKIP() << "it needs a MiB of locked memory"; }();
  std::ranges::copy(pattern(mib), static_cast<std::byte*>(place));
  {
    const local_memory memory(ucx, mutable_buffer(place, mib));
    const region_server server(ucx, "127.0.0.1", 0, memory_catalog(std::span(&memory, 1)),
                               [](endpoint& client) -> task<> {
                                 co_await client.tag_recv_message(1);
                                 std::this_thread::sleep_for(100ms);
                                 co_await client.closed();
                               });
    auto peer = co_await connect(loop, ucx, "127.0.0.1", server.port());
    const auto remote = co_await import_regions(peer);
    co_await peer.tag_send({}, 1);
    co_await sleep_for(20ms);
    bytes got(mib);
    co_await peer.get(got, remote[0]);
    EXPECT_TRUE(same(got, pattern(mib)));
  }
  ::munmap(place, mib);
}

TRANSPORT_TEST(owners, one_that_dies_fails_the_list) {
  const auto child = start("own_heap");
  auto peer = co_await door.accept();
  const auto remote = co_await region_of(peer);
  bytes got(64);
  const std::vector<read_block> blocks(200'000, {got, remote, 5});
  task_group moving;
  moving.spawn(error_of(peer.get(blocks)), [](std::error_code code) { EXPECT_EQ(code, errc::peer_lost); });
  while (got[0] == std::byte() && got[1] == std::byte()) co_await yield();
  child.signal(SIGKILL);
  co_await moving.join();
}

TRANSPORT_TEST(owners, a_region_server_serves_from_its_own_thread) {
  bytes heap = pattern(2 * mib);
  std::vector<local_memory> regions;
  regions.emplace_back(ucx, heap);
  regions.push_back(local_memory::allocate(ucx, 10));
  std::promise<std::thread::id> notified;
  std::optional<region_server> server;
  server.emplace(ucx, "127.0.0.1", 0, memory_catalog(regions), [&](endpoint& client) -> task<> {
    co_await client.tag_recv_message(1);
    notified.set_value(std::this_thread::get_id());
    co_await client.closed();
  });
  EXPECT_EQ(thrown_by([&] { const region_server second(ucx, "127.0.0.1", server->port(), {}); }).first,
            std::errc::address_in_use);
  auto peer = co_await connect(loop, ucx, "127.0.0.1", server->port());
  const auto remote = co_await import_regions(peer);
  co_await expect_readable(peer, remote.at(0));
  const std::array<write_block, 2> blocks{{{"ab"sv, remote[0], 0}, {"cd"sv, remote[1], 8}}};
  co_await peer.put_notify(blocks, 1);
  co_await peer.flush();
  EXPECT_NE(notified.get_future().get(), std::this_thread::get_id());
  EXPECT_TRUE(as_text(std::span(heap).first(2)) == "ab" && as_text(regions[1].bytes().last(2)) == "cd");
  server.reset();
  const std::error_code end = co_await peer.closed();
  EXPECT_EQ(end, errc::peer_lost);
}

}  // namespace
}  // namespace coucx::testing
