// One process, the survivor, exchanges checked traffic of every kind with victims, as their server and as
// their client. They are killed, stopped, resumed, cancelled, timed out and closed at random, in traffic, in
// handshakes and in bursts of connections. Both sides also destroy things at random points. Two bystanders
// are left alone, and must notice nothing.
//
//   chaos --kills 10000 --seed 1

#include <CLI/CLI.hpp>
#include <atomic>
#include <iostream>

#include "process.hpp"
#include "session.hpp"
#include "traffic.hpp"

// UCX leaks a table of 100 bytes if a peer dies just before its queue is mapped. A worker or an endpoint that
// we leaked would still be reported, since libucp allocates those.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" const char* __lsan_default_suppressions() { return "leak:libuct.so\n"; }

// A quitter exits while its threads are inside UCX, so what they hold at that instant can look lost.
namespace {
std::atomic<bool> exits_while_running = false;
}  // namespace
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" int __lsan_is_turned_off() { return exits_while_running ? 1 : 0; }

int main(int argc, char** argv) try {
  ::setenv("UCX_NET_DEVICES", "lo", 0);
  coucx::testing::raise_descriptor_limit();
  chaos::survivor_options survivor;
  chaos::victim_options victim;
  CLI::App app("Kills, stops and times out peers at random, and counts what goes wrong.");
  app.add_option("--kills", survivor.kills)->capture_default_str();
  app.add_option("--seed", survivor.seed)->capture_default_str();
  app.add_option("--victims", survivor.victims, "How many at once")->capture_default_str();
  app.add_option("--shared", survivor.run.explicit_worker,
                 "Whether the survivor, and some victims, have an explicit worker");
  app.add_option("--rdma", survivor.run.rdma_ports,
                 "Ports for the victims to use, such as mlx5_0:1,mlx5_1:1");
  app.add_option("--slowdown", survivor.run.slowdown, "Stretches the random delays, for an emulated machine")
      ->check(CLI::Range(1, 80));
  app.add_option("--victim-program", survivor.victim_program, "Another build of chaos, as for another UCX");
  app.add_option("--connect", victim.port)->group("");
  app.add_option("--part", victim.plays)->group("");
  app.add_option("--network", victim.over_network)->group("");
  CLI11_PARSE(app, argc, argv);

  coucx::event_loop loop;
  if (victim.port == 0) return loop.run(chaos::be_survivor(loop, survivor)) ? 0 : 1;
  victim.seed = survivor.seed;
  victim.run = survivor.run;
  // Pinning UCX's usual buffers would take up most of a victim's short life.
  for (const char* name : {"UCX_RX_QUEUE_LEN", "UCX_RX_BUFS_GROW", "UCX_TX_BUFS_GROW"}) {
    if (victim.over_network && !victim.run.rdma_ports.empty()) ::setenv(name, "128", 0);
  }
  exits_while_running = victim.plays == chaos::part::quitter;
  if (exits_while_running) chaos::be_quitter(victim);
  loop.run(chaos::be_victim(loop, victim));
  return 0;
} catch (const chaos::wrong_bytes& failure) {
  std::cerr << "wrong bytes in a victim: " << failure.what() << '\n';
  return chaos::exit_wrong_bytes;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 2;
}
