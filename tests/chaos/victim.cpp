#include <unistd.h>

#include <csignal>
#include <thread>

#include "session.hpp"
#include "traffic.hpp"

namespace chaos {
namespace {

using namespace coucx;
using namespace std::chrono_literals;

config config_for(const victim_options& options) {
  config settings;
  const std::string& ports = options.run.rdma_ports;
  if (options.over_network) settings.modify("TLS", ports.empty() ? "tcp" : "rc,ud");
  if (!options.over_network || ports.empty()) return settings;

  settings.modify("NET_DEVICES", ports);
  return settings;
}

/// The kernel does it, so it strikes wherever the process happens to be.
void die_after(std::chrono::nanoseconds delay) {
  sigevent kill{};
  kill.sigev_notify = SIGEV_SIGNAL;
  kill.sigev_signo = SIGKILL;
  timer_t timer{};
  const itimerspec once{{}, {0, delay.count() + 1}};
  if (::timer_create(CLOCK_MONOTONIC, &kill, &timer) != 0 || ::timer_settime(timer, 0, &once, nullptr) != 0)
    detail::raise_errno("timer_create");
}

class victim {
 public:
  victim(event_loop& loop, const victim_options& options)
      : options_(options),
        random_(options.seed),
        ucx_(config_for(options)),
        site_(loop, ucx_,
              options.run.explicit_worker && options.plays != part::bystander && random_() % 3 == 0) {}

  task<> run() {
    task_group all;
    if (options_.plays == part::server) {
      door_.emplace(site_.listen());
      all.spawn(accept_all(all));
    }
    if (options_.plays == part::newcomer) {
      // The first connection spends most of its time making a worker, so half of them die in a later one.
      if (random_() % 2 == 0) co_await site_.dial(options_.port);
      die_after(1us * options_.run.slowdown * (random_() % (random_() % 2 == 0 ? 1500 : 12'000)));
    }
    for (unsigned i = 0; i < (options_.plays == part::burst ? burst_size : 1); ++i)
      all.spawn(connect_again_and_again());
    co_await all.join();
  }

 private:
  task<> connect_again_and_again() {
    for (int connections = 0; connections < (options_.plays == part::bystander ? 1 : 1000); ++connections)
      co_await survive(connect_once());
  }

  task<> connect_once() {
    auto peer = co_await site_.dial(options_.port);
    co_await talk(std::move(peer));
  }

  task<> accept_all(task_group& sessions) {
    for (;;) sessions.spawn(survive(talk(co_await door_->accept())));
  }

  task<> survive(task<> session) const try { co_await session; } catch (const error& failure) {
    if (options_.plays == part::bystander || !is_an_ending(failure.code())) throw;
  }

  task<> talk(endpoint peer) {
    const bool bystander = options_.plays == part::bystander;
    const introduction self{::getpid(), options_.plays, door_ ? door_->port() : std::uint16_t{0},
                            !site_.shared};
    co_await peer.am_send(0, bytes_of(self), {});
    traffic_options traffic{static_cast<std::uint32_t>(random_()), false, !bystander,
                            self.with_tags && !options_.run.explicit_worker};
    traffic.slowdown = options_.run.slowdown;
    if (!bystander) traffic.life = 1ms * traffic.slowdown * (random_() % (random_() % 2 == 0 ? 40 : 400));
    co_await run_traffic(ucx_, pool_, peer, traffic, checked_);
  }

  victim_options options_;
  std::minstd_rand random_;
  context ucx_;
  site site_;
  buffer_pool pool_{ucx_, {.limit = 16 << 20}};
  std::optional<acceptor> door_;
  std::uint64_t checked_ = 0;
};

/// Whatever is connecting, accepting or sending is destroyed on the spot, and its loop before or after it.
void live_briefly_again_and_again(victim_options options) {
  std::minstd_rand random(options.seed);
  constexpr std::array parts{part::client, part::burst, part::server};
  for (int lives = 0; lives < 1000; ++lives) {
    options.plays = parts.at(random() % parts.size());
    options.seed = static_cast<std::uint32_t>(random());
    std::optional<event_loop> loop(std::in_place);
    victim self(*loop, options);
    task_group playing;
    playing.spawn(self.run());
    loop->run(sleep_for(1us * options.run.slowdown * (random() % 30'000)));
    if (random() % 2 == 0) loop.reset();
  }
}

}  // namespace

void be_quitter(const victim_options& options) {
  std::minstd_rand random(options.seed);
  for (int i = 0; i < 2; ++i) {
    victim_options own = options;
    own.seed = static_cast<std::uint32_t>(random());
    std::thread(live_briefly_again_and_again, own).detach();
  }
  std::this_thread::sleep_for(1us * options.run.slowdown * (random() % 150'000));
  std::exit(0);  // NOLINT(concurrency-mt-unsafe): that is the point
}

task<> be_victim(event_loop& loop, victim_options options) {
  victim self(loop, options);
  co_await self.run();
}

}  // namespace chaos
