// What connections cost: the time to make one, its memory, idle CPU, and the effect of idle ones on a busy
// one.
//
//   bench_connections --peers 1000 [--via shared]

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "../tests/support/process.hpp"
#include "connected.hpp"

namespace {

using namespace std::chrono_literals;
using seconds = std::chrono::duration<double>;

coucx::task<> stream_messages(coucx::endpoint& peer, bool client, std::uint64_t count) {
  std::uint64_t value = 0;
  for (; count > 0; --count) {
    if (client) co_await peer.stream_send(coucx::bytes_of(value));
    if (!client) co_await peer.stream_recv_exactly(coucx::bytes_of(value));
  }
  if (client) co_await peer.am_recv(0);
  if (!client) co_await peer.am_send(0, {}, {});
}

double time_of(harness::connector& sides, coucx::endpoint& peer) {
  const std::uint64_t count = peer.transports().front().starts_with("tcp") ? 5'000 : 500'000;
  sides.loop.run(stream_messages(peer, sides.client, 100));
  const auto start = coucx::clock::now();
  sides.loop.run(stream_messages(peer, sides.client, count));
  return seconds(coucx::clock::now() - start).count();
}

}  // namespace

int main(int argc, char** argv) {
  using namespace coucx::testing;
  raise_descriptor_limit();
  const auto chosen = harness::parse(argc, argv);
  const harness::side pair(chosen);
  // Two loops, so that runs with and without idle neighbours can alternate.
  harness::connector crowded(pair, chosen.via == "shared");
  harness::connector alone(pair, chosen.via == "shared");
  auto lonely = alone.next();
  auto busy = crowded.next();

  const std::size_t memory = resident_bytes();
  const auto start = coucx::clock::now();
  std::vector<coucx::endpoint> idle;
  while (idle.size() < chosen.peers) idle.push_back(crowded.next());
  const auto count = static_cast<double>(idle.size());
  const double connect_ms = seconds(coucx::clock::now() - start).count() * 1e3 / count;
  const double bytes_each = static_cast<double>(resident_bytes() - memory) / count;

  std::array<double, 15> ratios{};
  for (double& ratio : ratios) {
    ratio = time_of(alone, lonely);
    ratio /= time_of(crowded, busy);
  }
  std::ranges::sort(ratios);

  const auto cpu = cpu_time();
  crowded.loop.run(coucx::sleep_for(seconds(chosen.seconds)));
  const double idle_cpu = seconds(cpu_time() - cpu).count() / chosen.seconds * 100;
  pair.agree(0);
  const nlohmann::ordered_json result{{"connections", idle.size()},
                                      {"connect_ms", connect_ms},
                                      {"bytes_per_connection", bytes_each},
                                      {"idle_cpu_percent", idle_cpu},
                                      {"busy_rate_among_idle", ratios.at(ratios.size() / 2)}};
  if (pair.client()) std::cout << result.dump() << '\n';
}
