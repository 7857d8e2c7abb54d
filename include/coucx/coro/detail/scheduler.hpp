#pragma once

#include <coroutine>
#include <cstddef>
#include <utility>

#include "coucx/base/detail/list.hpp"

namespace coucx::detail {

/// Something to run later on this thread: a coroutine to resume, or else `run()`.
class job : public list_hook<job> {
 public:
  virtual void run() {}

 protected:
  job() = default;
  job(const job&) = default;
  virtual ~job() = default;

  std::coroutine_handle<> continuation_;

 private:
  friend class scheduler;
};

/// A job that calls a member function of the object that holds it.
template <class Owner, void (Owner::*Action)()>
class member_job final : public job {
 public:
  explicit member_job(Owner& owner) : owner_(owner) {}
  void run() override { (owner_.*Action)(); }

 private:
  Owner& owner_;
};

/// Work that may complete inline before the loop gets a turn. One unit is a few nanoseconds.
inline constexpr std::ptrdiff_t turn_budget = 8192;
inline constinit thread_local std::ptrdiff_t budget_left = turn_budget;

/// Whether the running code would go straight back to the loop if it suspended, so that nobody is kept
/// waiting if it polls in the loop's place instead. See reactor::linger().
inline constinit thread_local bool may_linger = false;

/// Denies that to what is started during its lifetime, because the starter has more to do.
class no_lingering {
 public:
  explicit no_lingering(bool deny = true) noexcept : denied_(deny && std::exchange(may_linger, false)) {}
  no_lingering(const no_lingering&) = delete;
  no_lingering& operator=(const no_lingering&) = delete;
  ~no_lingering() {
    if (denied_) may_linger = true;
  }

 private:
  bool denied_;
};

/// A thread's queue of jobs. UCX callbacks only add to it, so user code never runs inside UCX.
class scheduler {
 public:
  scheduler() = default;
  scheduler(const scheduler&) = delete;
  scheduler& operator=(const scheduler&) = delete;
  virtual ~scheduler() = default;

  static scheduler& current() noexcept { return bound != nullptr ? *bound : unbound(); }

  /// Runs `work` in this turn, after the jobs already queued.
  void post(job& work) noexcept {
    ready_.push_back(work);
    rouse();
  }

  /// Runs `work` after the loop has next polled.
  void defer(job& work) noexcept {
    next_turn_.push_back(work);
    rouse();
  }

  /// Tells a foreign loop that is waiting on our descriptor that there is work.
  void rouse() noexcept {
    if (dormant_) [[unlikely]]
      wake();
  }

  [[nodiscard]] bool has_jobs() const noexcept { return !ready_.empty() || !next_turn_.empty(); }

  [[nodiscard]] bool has_only(const job& work) const noexcept {
    return ready_.holds_only(work) && next_turn_.empty();
  }

  /// Runs jobs until none is left or a budget has been spent among them.
  void run_turn();

  static inline constinit thread_local scheduler* bound = nullptr;

 protected:
  virtual void wake() noexcept {}

  bool dormant_ = false;

 private:
  static scheduler& unbound() noexcept;
  static void run(job& work);

  list<job, job> ready_;
  list<job, job> next_turn_;
};

}  // namespace coucx::detail
