#pragma once

#include <atomic>
#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "coucx/base/error.hpp"
#include "coucx/coro/detail/scheduler.hpp"
#include "coucx/io/detail/descriptor.hpp"
#include "coucx/io/detail/mailbox.hpp"
#include "coucx/io/detail/spinner.hpp"
#include "coucx/io/detail/timer_queue.hpp"

namespace coucx::detail {

class reactor;

/// Waits for one descriptor. Each `watch` reports once.
class watcher : public list_hook<watcher> {
 public:
  /// Only queues work: other watchers in the same batch of events must stay alive.
  virtual void on_ready() noexcept = 0;
  /// Adds a line for each thing that a coroutine awaits through this watcher.
  virtual void describe(std::vector<std::string>& /*lines*/) const {}

  void watch(reactor& loop, int fd, std::uint32_t events);
  /// Must precede the closing of the descriptor.
  void unwatch() noexcept;

 protected:
  watcher() = default;
  watcher(const watcher&) = default;
  ~watcher() { unwatch(); }

 private:
  reactor* loop_ = nullptr;  // Set while the descriptor is in the epoll set.
  int fd_ = -1;
};

/// Something that is polled while it has traffic, and waited for through a descriptor otherwise.
class source : public watcher, public list_hook<source> {
 public:
  /// Makes progress and tells whether there was any. It runs no user code.
  virtual bool poll() noexcept = 0;
  /// Asks for leave to stop polling. If it is given, the source has called `watch`.
  virtual bool arm() noexcept = 0;

  /// Whether a poll takes nanoseconds, and answers come within microseconds.
  bool prompt = false;

 protected:
  ~source() = default;

 private:
  friend class reactor;
  bool used_ = true;
  clock::time_point last_used_;
};

/// An object that outlives its maker for a while. It deletes itself, or else the loop does when it ends.
struct resident : list_hook<resident> {
  virtual ~resident() = default;
};

/// The state behind an event_loop: jobs, timers, descriptors, polled sources and mail.
class reactor final : public scheduler, public std::enable_shared_from_this<reactor> {
 public:
  explicit reactor(loop_options options);
  ~reactor() override;

  /// The loop of this thread. Throws if there is none.
  static reactor& current();
  /// Makes this the loop of the calling thread.
  void bind();
  void bind_if_first();
  [[nodiscard]] bool owned_by_caller() const noexcept {
    return bound == this && owner_.load(std::memory_order_relaxed) == &budget_left;
  }

  /// Runs until a job sets `done`.
  void run(const bool& done);
  /// Runs for a bounded time without blocking, and leaves fd() to report further work.
  void poll();
  /// Drops residents and mail, and accepts no more.
  void shut_down() noexcept;
  [[nodiscard]] bool has_ended() const noexcept { return mailbox_.closed(); }
  void set_mode(progress_mode mode) noexcept { spinner_.options.mode = mode; }
  [[nodiscard]] int fd() const noexcept { return epoll_.get(); }

  /// Has `item` polled from now on, until it goes quiet.
  void activate(source& item) noexcept {
    item.used_ = true;
    awaited_ = &item;
    if (item.list_hook<source>::linked()) [[likely]]
      return;
    active_.push_back(item);
    watchers_.push_back(item);
    rouse();
  }

  /// Polls in the loop's place until `done()`, which spares an operation on a prompt source its
  /// suspension. It gives up after a few microseconds, or once `item` is dry and the loop has something else
  /// to do. `poll` stands in for `item.poll()`.
  template <std::predicate Poll, std::predicate Done>
  [[nodiscard, gnu::always_inline]] bool linger(source& item, Poll poll, Done done) noexcept {
    if (!may_linger || !item.prompt) return false;
    activate(item);
    constexpr std::ptrdiff_t patience = 512;
    constexpr std::ptrdiff_t traffic_weight = 16;
    bool waited = false;
    for (std::ptrdiff_t spent = 0; spent < patience; ++spent) {
      const bool traffic = poll();
      if (done()) {  // Even a poll without traffic can end an operation.
        if (waited) spinner_.note_success();
        budget_left -= spent;
        return true;
      }
      if (traffic) {
        spent += traffic_weight;
        continue;
      }
      if (has_jobs() || mailbox_.has_mail() || !spinner_.willing()) break;
      if (!active_.holds_only(item)) spent += poll_next_source(item);
      waited = true;
    }
    may_linger = false;
    return false;
  }

  /// Stops polling `item`.
  void retire(source& item) noexcept {
    item.list_hook<source>::unlink();
    if (awaited_ == &item) awaited_ = nullptr;
  }

  void add_timer(timer& item, clock::time_point due) {
    timers_.add(item, due);
    rouse();
  }

  /// Takes ownership of `item`.
  void adopt(std::unique_ptr<resident> item) noexcept;
  /// This loop's one `Service`, a resident that is made on first use.
  template <std::derived_from<resident> Service>
  [[nodiscard]] Service& service() {
    for (resident& each : services_) {
      if (auto* found = dynamic_cast<Service*>(&each)) return *found;
    }
    if (mailbox_.closed()) raise(errc::invalid_handle, "using an event_loop that has been destroyed");
    auto* made = new Service;
    services_.push_back(*made);
    return *made;
  }
  /// Thread-safe.
  void send(std::unique_ptr<mail> item);
  [[nodiscard]] std::vector<std::string> describe() const;

 private:
  friend class watcher;
  class running_guard;

  void wake() noexcept override;
  bool step();
  bool poll_sources() noexcept;
  std::ptrdiff_t poll_next_source(const source& except) noexcept;

  void tend() noexcept;
  void catch_up(clock::duration held_for) noexcept;
  void arm_quiet_sources(clock::duration quiet_for) noexcept;
  [[nodiscard]] bool prepare_to_sleep() noexcept;
  void dispatch_events(int timeout_ms) noexcept;

  spinner spinner_;
  const fork_mark origin_;
  descriptor epoll_;
  descriptor doorbell_;
  descriptor alarm_;
  clock::time_point alarm_due_ = clock::time_point::max();
  timer_queue timers_;
  list<source, source> active_;
  source* awaited_ = nullptr;  // The one that was activated last.
  list<watcher, watcher> watchers_;
  list<resident, resident> residents_;
  list<resident, resident> services_;

  clock::time_point now_;
  clock::time_point last_tended_;
  clock::time_point last_swept_;
  unsigned idle_steps_ = 0;
  unsigned refusals_ = 0;  // Times in a row that a source without traffic would not let us sleep.
  bool running_ = false;

  std::atomic<const void*> owner_ = nullptr;
  mailbox mailbox_;
};

}  // namespace coucx::detail
