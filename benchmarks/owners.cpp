// What a reader gets from the owner of a region, in milliseconds.
//
//   busy owner  2,000 blocks of 16 KiB on the heap, while the owner computes in slices of 20 ms and yields
//   between reimport    a descriptor is parsed and imported anew for each get of 1 MiB

#include <iostream>
#include <nlohmann/json.hpp>

#include "../examples/perftest/draw.hpp"
#include "connected.hpp"

namespace {

using namespace coucx;
using namespace std::chrono_literals;

constexpr std::size_t block_count = 2000;
constexpr std::size_t block_size = 16 << 10;

/// The median of nine, after one to warm up. Each starts at another point of the owner's slice.
template <class Make>
double time_of(event_loop& loop, Make make) {
  std::array<double, 10> times{};
  for (std::size_t i = 0; i < times.size(); ++i) {
    loop.run(sleep_for(2ms * i));
    const auto start = clock::now();
    loop.run(make());
    times.at(i) = std::chrono::duration<double, std::milli>(clock::now() - start).count();
  }
  std::sort(times.begin() + 1, times.end());
  return times.at(times.size() / 2);
}

task<> compute() {
  for (;;) {
    for (const auto end = clock::now() + 20ms; clock::now() < end;) {
    }
    co_await yield();
  }
}

task<> be_owner(endpoint& peer) {
  co_await peer.am_recv(0);
  co_await when_any(compute(), peer.closed());
}

task<> import_and_get(endpoint& peer, const_buffer described, mutable_buffer into) {
  for (int i = 0; i < 20; ++i) {
    const remote_memory remote(peer, memory_descriptor::parse(described));
    co_await peer.get(into, remote);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const auto chosen = harness::parse(argc, argv);
  const harness::side pair(chosen);
  harness::connector sides(pair);
  auto peer = sides.next();
  std::vector<std::byte> heap(2 * block_count * block_size, std::byte{1});
  const local_memory registered(sides.ucx, heap);
  const auto allocated = local_memory::allocate(sides.ucx, 1 << 20);
  const auto their_heap = pair.exchange(registered.descriptor().serialise());
  const auto their_allocated = pair.exchange(allocated.descriptor().serialise());
  if (!pair.client()) {
    sides.loop.run(be_owner(peer));
    return 0;
  }

  nlohmann::ordered_json times;
  const auto room = std::span(heap).first(allocated.size());
  times["reimport, heap"] = time_of(sides.loop, [&] { return import_and_get(peer, their_heap, room); }) / 20;
  times["reimport, allocated"] =
      time_of(sides.loop, [&] { return import_and_get(peer, their_allocated, room); }) / 20;

  const remote_memory remote(peer, memory_descriptor::parse(their_heap));
  const auto lists = perftest::draw_lists(block_count, block_size);
  std::vector<read_block> reads;
  std::vector<write_block> writes;
  for (const auto [local, offset] : lists.front()) {
    reads.push_back({std::span(heap).subspan(local, block_size), remote, offset});
    writes.push_back({reads.back().into, remote, offset});
  }
  sides.loop.run(peer.am_send(0, {}, {}));
  times["busy owner, get"] = time_of(sides.loop, [&] { return peer.get(reads); });
  times["busy owner, put"] = time_of(sides.loop, [&] { return peer.put(writes); });
  sides.loop.run(peer.close());
  std::cout << times.dump() << '\n';
}
