// One server and several clients exchange checked traffic of every kind, while the clients are killed,
// stopped, resumed, cancelled and timed out at random. One client is left alone, and must notice nothing.
//
//   chaos --kills 10000 --seed 1

#include <malloc.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <map>
#include <random>
#include "core/ucx/resources.hpp"

#include "process.hpp"
#include "traffic.hpp"

namespace {

using namespace coucx;
using namespace coucx::testing;
using namespace std::chrono_literals;

constexpr int exit_wrong_bytes = 3;

struct introduction {
  pid_t pid;
  std::uint32_t bystander;
};

bool is_an_ending(std::error_code code) {
  // A peer that is tearing a session down releases its region and drops its channels first.
  return code == errc::peer_lost || code == errc::closed || code == errc::aborted ||
         code == errc::timed_out || code == errc::region_released;
}

task<> be_client(event_loop& loop, std::uint16_t port, std::uint32_t seed, bool bystander, bool shared) {
  std::minstd_rand random(seed);
  config settings;
  if (!bystander && random() % 3 == 0) settings.modify("TLS", "tcp");
  context ucx(std::move(settings));
  buffer_pool pool(ucx, {.limit = 16 << 20});
  std::uint64_t checked = 0;
  for (int connections = 0; connections < (bystander ? 1 : 1000); ++connections) {
    try {
      auto peer = co_await connect(loop, ucx, "127.0.0.1", port);
      const introduction self{::getpid(), bystander ? 1U : 0U};
      co_await peer.am_send(0, bytes_of(self), {});
      const chaos::traffic_options options{static_cast<std::uint32_t>(random()), false, !bystander, !shared};
      const duration life = bystander ? 36000s : 1ms * (random() % 400);
      co_await when_any(chaos::run_traffic(ucx, pool, peer, options, checked), sleep_for(life));
      co_await peer.close(100ms);
    } catch (const error& failure) {
      if (bystander || !is_an_ending(failure.code())) throw;
    }
  }
}

class server {
 public:
  server(event_loop& loop, std::uint32_t seed, std::uint64_t kills, bool shared)
      : loop_(loop),
        shared_(shared ? std::optional<worker>(std::in_place, loop, ucx_) : std::nullopt),
        door_(shared ? acceptor(*shared_, "127.0.0.1", 0) : acceptor(loop, ucx_, "127.0.0.1", 0)),
        pool_(ucx_, {.limit = 64 << 20}),
        random_(seed),
        kills_left_(kills) {}

  task<bool> run(unsigned clients) {
    task_group sessions;
    sessions.spawn(accept_all(sessions));
    // A shared worker opens some descriptors, for good, with its first endpoint.
    if (shared_) co_await endpoint(*shared_, shared_->address()).close();
    co_await sleep_for(50ms);
    detail::remove_orphaned_segments(ucx_.state()->transports.general());
    const std::size_t files = files_in_dev_shm();
    const std::size_t descriptors = open_descriptors();
    std::size_t early_memory = 0;
    {
      const auto bystander = launch(true);
      co_await until([this] { return !open_.empty(); }, 60s);
      for (const std::uint64_t share : std::array{kills_left_ / 10, kills_left_ - (kills_left_ / 10)}) {
        kills_left_ = share;
        task_group tormentors;
        for (unsigned i = 0; i < clients; ++i) tormentors.spawn(torment());
        co_await tormentors.join();
        if (early_memory == 0) early_memory = heap_in_use();
      }
      co_await sleep_for(2s);  // Until even an empty file that a client left in /dev/shm counts as abandoned.
      finishing_ = true;
    }
    co_await until([this] { return open_.empty(); }, 10s);
    co_await sleep_for(200ms);
    pool_.check_leaks();
    pool_ = buffer_pool(ucx_);
    const auto excess = [](std::size_t now, std::size_t before) { return now > before ? now - before : 0; };
    const std::size_t leaked_descriptors = excess(open_descriptors(), descriptors);
    const std::size_t leaked_files = excess(files_in_dev_shm(), files);
    const std::size_t growth = excess(heap_in_use(), early_memory);
    sessions.cancel();
    co_await until([&] { return sessions.empty(); }, 5s);

    std::cout << "UCX " << ucx_version() << ": " << kills_ << " kills, " << stops_ << " stops, " << sessions_
              << " connections, " << checked_ << " messages checked by the server\n"
              << "hangs " << hangs_ << ", crashes " << crashes_ << ", wrong bytes " << wrong_bytes_
              << ", errors seen by the bystander " << disturbances_ << ", leaked descriptors "
              << leaked_descriptors << ", files left in /dev/shm " << leaked_files << ", heap growth "
              << (growth >> 10) << " KiB\n"
              << "slowest report of a kill: " << slowest_ / 1ms << " ms\n";
    co_return hangs_ + crashes_ + wrong_bytes_ + disturbances_ + leaked_descriptors + leaked_files == 0 &&
        growth < (4 << 20);
  }

 private:
  /// Without what the recycler has cached.
  static std::size_t heap_in_use() {
    const auto info = ::mallinfo2();
    const std::size_t cached =
        detail::this_recycler.room == 0 ? 0 : detail::recycler::capacity - detail::this_recycler.room;
    return sanitized ? 1 : info.uordblks + info.hblkhd - cached;
  }

  template <class Condition>
  task<> until(Condition holds, duration limit) {
    const auto deadline = clock::now() + limit.get();
    while (!holds() && clock::now() < deadline) co_await sleep_for(1ms);
    if (holds()) co_return;
    ++hangs_;
    for (const auto& line : loop_.waits()) std::cerr << "hang, while waiting for " << line << '\n';
  }

  process launch(bool bystander) {
    return process({own_path(), "--connect", std::to_string(door_.port()), "--seed",
                    std::to_string(random_()), bystander ? "--bystander=1" : "--bystander=0",
                    shared_ ? "--shared=1" : "--shared=0"});
  }

  task<> torment() {
    while (kills_left_ > 0) {
      --kills_left_;
      auto client = launch(false);
      const auto connected = [this, pid = client.pid()] { return open_.contains(pid); };
      // Most die in traffic; the rest while they start, connect or shake hands.
      if (random_() % 10 != 0) co_await until(connected, 20s);
      co_await sleep_for(1us * (random_() % 40'000));
      if (random_() % 4 == 0) {
        ++stops_;
        client.signal(SIGSTOP);
        co_await sleep_for(1ms * (random_() % 60));
        if (random_() % 2 == 0) client.signal(SIGCONT);
        co_await sleep_for(1ms * (random_() % 20));
      }
      const auto killed = clock::now();
      client.signal(SIGKILL);
      ++kills_;
      co_await until([&] { return !connected(); }, 5s);
      slowest_ = std::max(slowest_, clock::now() - killed);
      const int code = co_await client.wait();
      if (code != 128 + SIGKILL) ++(code == exit_wrong_bytes ? wrong_bytes_ : crashes_);
    }
  }

  task<> accept_all(task_group& sessions) {
    for (;;) sessions.spawn(serve(co_await door_.accept()));
  }

  task<> serve(endpoint peer) {
    ++sessions_;
    introduction client{};
    try {
      const auto first = co_await peer.am_recv(0);
      client = value_from<introduction>(first.header());
      ++open_[client.pid];
      const chaos::traffic_options options{static_cast<std::uint32_t>(random_()), true, client.bystander == 0,
                                           !shared_};
      co_await chaos::run_traffic(ucx_, pool_, peer, options, checked_);
    } catch (const chaos::wrong_bytes& failure) {
      std::cerr << "wrong bytes: " << failure.what() << '\n';
      ++wrong_bytes_;
    } catch (const error& failure) {
      const bool expected = is_an_ending(failure.code()) && (client.bystander == 0 || finishing_);
      if (!expected) std::cerr << failure.what() << '\n';
      if (!expected) ++(client.bystander != 0 ? disturbances_ : crashes_);
    }
    if (client.pid != 0 && --open_[client.pid] == 0) open_.erase(client.pid);
  }

  event_loop& loop_;
  // A short grace, so that stops are long enough to abort connections.
  context ucx_{{.cancel_grace = 20ms}};
  std::optional<worker> shared_;
  acceptor door_;
  buffer_pool pool_;
  std::minstd_rand random_;
  std::uint64_t kills_left_;
  std::map<pid_t, int> open_;
  bool finishing_ = false;
  clock::duration slowest_{};
  std::uint64_t kills_ = 0, stops_ = 0, sessions_ = 0, checked_ = 0;
  std::uint64_t hangs_ = 0, crashes_ = 0, wrong_bytes_ = 0, disturbances_ = 0;
};

}  // namespace

// UCX leaks a table of 100 bytes if a peer dies just before its queue is mapped. A worker or an endpoint that
// we leaked would still be reported, since libucp allocates those.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" const char* __lsan_default_suppressions() { return "leak:libuct.so\n"; }

int main(int argc, char** argv) try {
  ::setenv("UCX_NET_DEVICES", "lo", 0);
  std::uint64_t kills = 100;
  std::uint32_t seed = 1;
  unsigned clients = 4;
  std::uint16_t port = 0;
  bool bystander = false;
  bool shared = false;
  CLI::App app("Kills, stops and times out clients at random, and counts what goes wrong.");
  app.add_option("--kills", kills)->capture_default_str();
  app.add_option("--seed", seed)->capture_default_str();
  app.add_option("--clients", clients)->capture_default_str();
  app.add_option("--connect", port)->group("");
  app.add_option("--bystander", bystander)->group("");
  app.add_option("--shared", shared, "Whether the server has one worker for all clients");
  CLI11_PARSE(app, argc, argv);

  event_loop loop;
  if (port != 0) {
    loop.run(be_client(loop, port, seed, bystander, shared));
    return 0;
  }
  server host(loop, seed, kills, shared);
  return loop.run(host.run(clients)) ? 0 : 1;
} catch (const chaos::wrong_bytes& failure) {
  std::cerr << "wrong bytes in a client: " << failure.what() << '\n';
  return exit_wrong_bytes;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 2;
}
