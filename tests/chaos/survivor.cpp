#include <malloc.h>

#include <csignal>
#include <iostream>
#include <map>

#include "core/ucx/resources.hpp"
#include "process.hpp"
#include "session.hpp"
#include "tick_watch.hpp"
#include "traffic.hpp"

namespace chaos {
namespace {

using namespace coucx;
using namespace coucx::testing;
using namespace std::chrono_literals;

constexpr pool_options pool_settings{.limit = 64 << 20};

std::size_t excess(std::size_t now, std::size_t before) { return now > before ? now - before : 0; }

/// The pools of the worker for TCP grow in blocks of more than this, until they hold a segment for each peer
/// that is in the middle of one. They never shrink, so large blocks have a bound of their own.
constexpr int large_block = 1 << 20;

/// A segment each way for every connection that can be open at once, and the pools for unread messages.
std::size_t most_in_large_blocks(unsigned victims) {
  return (std::size_t{2} * detail::wide_tcp_segment * burst_size * victims) + (std::size_t{32} << 20);
}

config config_for(const survivor_options& options) {
  config settings;
  if (!options.run.rdma_ports.empty()) settings.modify("NET_DEVICES", "lo," + options.run.rdma_ports);
  return settings;
}

class survivor {
 public:
  survivor(event_loop& loop, const survivor_options& options)
      : options_(options), site_(loop, ucx_, options.run.explicit_worker), random_(options.seed) {}

  task<bool> run() {
    sessions_.spawn(accept_all());
    // The network worker stays, with its descriptors, once a client has needed it.
    co_await with_bystanders(sleep_for(0s));
    detail::remove_orphaned_segments(ucx_.state()->transports.general());
    const std::size_t files = files_in_dev_shm();
    const std::size_t descriptors = open_descriptors();
    // A worker for RDMA starts with its receive buffers.
    const std::size_t pinned = options_.run.rdma_ports.empty() ? 0 : heap_in_use().large_blocks;
    co_await with_bystanders(torment_all(options_.kills / 10));
    const std::size_t early_memory = heap_in_use().small_blocks;
    tick_watch ticks;
    co_await with_bystanders(when_any(ticks.run(), torment_all(options_.kills - (options_.kills / 10))));
    const std::size_t leaked_descriptors = excess(open_descriptors(), descriptors);
    if (leaked_descriptors != 0) std::cerr << "open:\n" << describe_descriptors();
    const std::size_t leaked_files = excess(files_in_dev_shm(), files);
    const heap_use heap = heap_in_use();
    const std::size_t growth = excess(heap.small_blocks, early_memory);
    sessions_.cancel();
    co_await until([&] { return sessions_.empty(); }, 5s);

    std::cout << "UCX " << ucx_version() << ": " << options_.kills << " kills (" << kills_[part::newcomer]
              << " around a handshake, " << kills_[part::burst] << " of bursts, " << kills_[part::server]
              << " of servers, " << kills_[part::quitter] << " exits with loops running), " << stops_
              << " stops, " << connections_ << " connections, " << closes_ << " closed by the survivor, "
              << checked_ << " messages checked by it\n"
              << "hangs " << hangs_ << ", crashes " << crashes_ << ", wrong bytes " << wrong_bytes_
              << ", errors seen by the bystanders " << disturbances_ << ", leaked descriptors "
              << leaked_descriptors << ", files left in /dev/shm " << leaked_files << ", heap growth "
              << (growth >> 10) << " KiB, large blocks " << (heap.large_blocks >> 20) << " MiB\n"
              << "slowest report of a kill: " << slowest_ / 1ms
              << " ms; longest gap between ticks: " << ticks.longest.count()
              << " ms, and in the loop's own processor time " << ticks.longest_at_work.count() << " ms\n";
    co_return hangs_ + crashes_ + wrong_bytes_ + disturbances_ + leaked_descriptors + leaked_files == 0 &&
        growth < (4 << 20) && heap.large_blocks < pinned + most_in_large_blocks(options_.victims);
  }

 private:
  /// One of them has a worker to itself, and the other shares one with the victims.
  template <operation Op>
  task<> with_bystanders(Op work) {
    {
      bystanders_may_go_ = false;
      const auto near = launch(part::bystander, false);
      const auto far = launch(part::bystander, true);
      co_await until([this] { return open_.size() == 2; }, 60s);
      co_await work;
      bystanders_may_go_ = true;
    }
    co_await until([this] { return open_.empty(); }, 10s);
    co_await sleep_for(200ms);
    pool_.check_leaks();
    pool_ = buffer_pool(ucx_, pool_settings);
  }

  task<> torment_all(std::uint64_t kills) {
    kills_left_ = kills;
    task_group tormentors;
    for (unsigned i = 0; i < options_.victims; ++i) tormentors.spawn(torment());
    co_await tormentors.join();
    co_await sleep_for(2s);  // Until even an empty file that a victim left in /dev/shm counts as abandoned.
  }

  template <class Condition>
  task<> until(Condition holds, duration limit) {
    const auto deadline = clock::now() + limit.get();
    while (!holds() && clock::now() < deadline) co_await sleep_for(1ms);
    if (holds()) co_return;
    ++hangs_;
    for (const auto& line : site_.loop.waits()) std::cerr << "hang, while waiting for " << line << '\n';
  }

  process launch(part plays, bool over_network) {
    return process({options_.victim_program.empty() ? own_path() : options_.victim_program,
                    "--connect=" + std::to_string(door_.port()), "--seed=" + std::to_string(random_()),
                    "--part=" + std::to_string(static_cast<int>(plays)),
                    over_network ? "--network=1" : "--network=0",
                    options_.run.explicit_worker ? "--shared=1" : "--shared=0", "--rdma",
                    options_.run.rdma_ports, "--slowdown=" + std::to_string(options_.run.slowdown)});
  }

  task<> torment() {
    constexpr std::array parts{part::client,   part::client,   part::client,   part::client,
                               part::newcomer, part::newcomer, part::newcomer, part::burst,
                               part::server,   part::server,   part::quitter};
    while (kills_left_ > 0) {
      --kills_left_;
      const part plays = parts.at(random_() % parts.size());
      auto target = launch(plays, random_() % 2 == 0 || !options_.run.rdma_ports.empty());
      const auto connected = [this, pid = target.pid()] { return open_.contains(pid); };
      if (plays != part::newcomer && plays != part::quitter) {
        // A few die while they start.
        if (random_() % 20 != 0) co_await until(connected, 20s);
        co_await harass(target);
        target.signal(SIGKILL);
      }
      const int code = co_await with_timeout(60s, target.wait());
      const auto killed = clock::now();
      ++kills_[plays];
      co_await until([&] { return !connected(); }, 5s);
      slowest_ = std::max(slowest_, clock::now() - killed);
      if (code == (plays == part::quitter ? 0 : 128 + SIGKILL)) continue;
      std::cerr << "a victim in part " << static_cast<int>(plays) << " ended with " << code << '\n';
      ++(code == exit_wrong_bytes ? wrong_bytes_ : crashes_);
    }
  }

  task<> harass(const process& target) {
    co_await sleep_for(1us * options_.run.slowdown * (random_() % (random_() % 3 == 0 ? 4000 : 60'000)));
    if (random_() % 4 != 0) co_return;
    ++stops_;
    target.signal(SIGSTOP);
    co_await sleep_for(1ms * options_.run.slowdown * (random_() % 60));
    if (random_() % 2 == 0) target.signal(SIGCONT);
    co_await sleep_for(1ms * (random_() % 20));
  }

  /// Counts towards `open_` while it lives.
  class opening {
   public:
    opening(std::map<pid_t, int>& open, pid_t pid) : open_(open), pid_(pid) { ++open_[pid_]; }
    opening(const opening&) = delete;
    opening& operator=(const opening&) = delete;
    ~opening() {
      if (--open_[pid_] == 0) open_.erase(pid_);
    }

   private:
    std::map<pid_t, int>& open_;
    pid_t pid_;
  };

  task<> accept_all() {
    for (;;) sessions_.spawn(serve(co_await door_.accept(), true));
  }

  task<> call_back(introduction server) try {
    const opening attempt(open_, server.pid);
    sessions_.spawn(serve(co_await site_.dial(server.port), false));
  } catch (const error& failure) {
    const std::error_code code = failure.code();
    if (code == errc::peer_lost || code == std::errc::connection_refused ||
        code == std::errc::connection_reset)
      co_return;
    std::cerr << "connecting to a victim: " << failure.what() << '\n';
    ++(code == errc::timed_out ? hangs_ : crashes_);
  }

  task<> serve(endpoint peer, bool accepted) {
    ++connections_;
    introduction other;
    try {
      const auto first = co_await peer.am_recv(0);
      other = value_from<introduction>(first.header());
      const opening session(open_, other.pid);
      for (int i = 0; i < 3 && accepted && other.plays == part::server; ++i)
        sessions_.spawn(call_back(other));
      const bool bystander = other.plays == part::bystander;
      traffic_options traffic{static_cast<std::uint32_t>(random_()), true, !bystander,
                              other.with_tags && !options_.run.explicit_worker};
      traffic.slowdown = options_.run.slowdown;
      if (!bystander && random_() % 3 == 0) traffic.life = 1us * traffic.slowdown * (random_() % 40'000);
      co_await run_traffic(ucx_, pool_, peer, traffic, checked_);
      ++closes_;
    } catch (const wrong_bytes& failure) {
      std::cerr << "wrong bytes: " << failure.what() << '\n';
      ++wrong_bytes_;
    } catch (const error& failure) {
      const bool bystander = other.plays == part::bystander;
      if (is_an_ending(failure.code()) && (!bystander || bystanders_may_go_)) co_return;
      std::cerr << failure.what() << '\n';
      ++(bystander ? disturbances_ : crashes_);
    }
  }

  survivor_options options_;
  // A short grace, so that stops are long enough to abort connections.
  context ucx_{config_for(options_), {.cancel_grace = 20ms}};
  site site_;
  acceptor door_ = site_.listen();
  buffer_pool pool_{ucx_, pool_settings};
  std::minstd_rand random_;
  std::uint64_t kills_left_ = 0;
  std::map<pid_t, int> open_;  // How many connections each victim has, or is being offered.
  bool bystanders_may_go_ = false;
  clock::duration slowest_{};
  std::map<part, std::uint64_t> kills_;
  std::uint64_t stops_ = 0, connections_ = 0, closes_ = 0, checked_ = 0;
  std::uint64_t hangs_ = 0, crashes_ = 0, wrong_bytes_ = 0, disturbances_ = 0;
  task_group sessions_;
};

}  // namespace

task<bool> be_survivor(event_loop& loop, survivor_options options) {
  ::mallopt(M_MMAP_THRESHOLD, large_block);
  survivor self(loop, options);
  co_return co_await self.run();
}

}  // namespace chaos
