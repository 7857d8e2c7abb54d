#pragma once

// What the survivor and its victims agree on.

#include <coucx/coucx.hpp>
#include <random>

namespace chaos {

inline constexpr int exit_wrong_bytes = 3;
inline constexpr unsigned burst_size = 16;

/// What a victim does until it is killed.
enum class part : std::uint8_t {
  bystander,  // One patient connection. It is left alone, and must notice nothing.
  client,     // One connection after another.
  newcomer,   // Kills itself within moments of starting to connect.
  burst,      // Many connections at once.
  server,     // Takes connections from the survivor.
  quitter,    // Its threads play those parts, and destroy everything at random. It exits while they run.
};

/// The first message on a connection from a victim.
struct introduction {
  pid_t pid = 0;
  part plays = part::client;
  std::uint16_t port = 0;  // A server's.
  bool with_tags = true;   // False if the victim has an explicit worker.
};

/// Whether `code` is one of the ways in which a connection may end when its peer is tormented.
inline bool is_an_ending(std::error_code code) {
  using coucx::errc;
  // A peer that is tearing a session down releases its region and drops its channels first.
  return code == errc::peer_lost || code == errc::closed || code == errc::aborted ||
         code == errc::timed_out || code == errc::region_released;
}

/// What all the processes of a run share.
struct conditions {
  bool explicit_worker = false;  // Whether the survivor, and some victims, have one.
  std::string rdma_ports;        // If there are any, RDMA takes the place of TCP.
  unsigned slowdown = 1;         // Stretches the random delays, for an emulated machine.
};

/// Where connections get their worker.
struct site {
  site(coucx::event_loop& driver, coucx::context& owner, bool explicit_worker) : loop(driver), ucx(owner) {
    if (explicit_worker) shared.emplace(loop, ucx);
  }

  [[nodiscard]] coucx::acceptor listen() {
    return shared ? coucx::acceptor(*shared, "127.0.0.1", 0) : coucx::acceptor(loop, ucx, "127.0.0.1", 0);
  }
  [[nodiscard]] coucx::task<coucx::endpoint> dial(std::uint16_t port) {
    return shared ? connect(*shared, "127.0.0.1", port) : connect(loop, ucx, "127.0.0.1", port);
  }

  coucx::event_loop& loop;
  coucx::context& ucx;
  std::optional<coucx::worker> shared;
};

struct victim_options {
  std::uint16_t port = 0;
  std::uint32_t seed = 0;
  part plays = part::client;
  bool over_network = false;
  conditions run;
};

/// Runs until the process is killed, or for a thousand connections.
coucx::task<> be_victim(coucx::event_loop& loop, victim_options options);

/// Calls `std::exit` after a while.
[[noreturn]] void be_quitter(const victim_options& options);

struct survivor_options {
  std::uint64_t kills = 100;
  std::uint32_t seed = 1;
  unsigned victims = 4;  // At once.
  conditions run;
  std::string victim_program;  // Empty for this one.
};

/// Prints the counts, and tells whether all are zero.
coucx::task<bool> be_survivor(coucx::event_loop& loop, survivor_options options);

}  // namespace chaos
