#include "coucx/io/signal_set.hpp"

#include <sched.h>
#include <sys/epoll.h>

#include <array>
#include <atomic>
#include <bit>
#include <cerrno>
#include <mutex>

#include "io/tcp_socket.hpp"

namespace coucx {
namespace {

constexpr int max_signal = 64;

// A handler with a doorbell, not signalfd: that needs the signal blocked in every thread, UCX's included.
struct listener_slot {
  std::atomic<int> doorbell = -1;
  std::atomic<std::uint64_t> wanted = 0;
  std::atomic<std::uint64_t> arrived = 0;
};

struct disposition {
  int users = 0;
  struct sigaction previous{};
};

constinit std::array<listener_slot, 64> slots;
constinit std::atomic<int> handlers_running = 0;
constinit std::mutex table_mutex;
constinit std::array<disposition, max_signal + 1> dispositions;

std::uint64_t bit_of(int signal) { return std::uint64_t{1} << (signal - 1); }

void on_signal(int signal) {
  const int saved = errno;
  ++handlers_running;
  for (auto& slot : slots) {
    if ((slot.wanted & bit_of(signal)) == 0) continue;
    slot.arrived |= bit_of(signal);
    detail::raise_eventfd(slot.doorbell);
  }
  --handlers_running;
  errno = saved;
}

bool catch_signal(listener_slot& slot, int signal) {
  if (signal < 1 || signal > max_signal || signal == SIGKILL || signal == SIGSTOP) return false;
  if ((slot.wanted.fetch_or(bit_of(signal)) & bit_of(signal)) != 0) return true;
  auto& entry = dispositions.at(static_cast<std::size_t>(signal));
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  return entry.users++ > 0 || ::sigaction(signal, &action, &entry.previous) == 0;
}

void vacate(listener_slot& slot) {
  for (int signal = 1; signal <= max_signal; ++signal) {
    auto& entry = dispositions.at(static_cast<std::size_t>(signal));
    if ((slot.wanted & bit_of(signal)) != 0 && --entry.users == 0)
      ::sigaction(signal, &entry.previous, nullptr);
  }
  slot.wanted = 0;
  while (handlers_running > 0) ::sched_yield();
  slot.arrived = 0;
  slot.doorbell = -1;
}

}  // namespace

signal_set::signal_set(std::initializer_list<int> signals) : doorbell_(detail::make_eventfd()) {
  const std::lock_guard lock(table_mutex);
  while (slot_ < slots.size() && slots.at(slot_).doorbell >= 0) ++slot_;
  if (slot_ == slots.size()) detail::raise(errc::no_resources, "making more than 64 signal sets");
  slots.at(slot_).doorbell = doorbell_.get();
  for (const int signal : signals) {
    if (catch_signal(slots.at(slot_), signal)) continue;
    vacate(slots.at(slot_));
    detail::raise(errc::invalid_argument, "catching signal " + std::to_string(signal));
  }
}

signal_set::~signal_set() {
  const std::lock_guard lock(table_mutex);
  vacate(slots.at(slot_));
}

task<int> signal_set::wait() {
  const auto turn = co_await turn_.acquire();
  auto& arrived = slots.at(slot_).arrived;
  while (arrived == 0) {
    co_await detail::until_ready(doorbell_.get(), EPOLLIN, "a signal");
    detail::clear_eventfd(doorbell_.get());
  }
  const int signal = std::countr_zero(arrived.load()) + 1;
  arrived &= ~bit_of(signal);
  co_return signal;
}

}  // namespace coucx
