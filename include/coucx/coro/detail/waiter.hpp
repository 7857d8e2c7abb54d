#pragma once

#include <concepts>
#include <string_view>

#include "coucx/coro/detail/scheduler.hpp"
#include "coucx/coro/task.hpp"

namespace coucx::detail {

/// The part of an operation that can suspend. It is made in place when it is needed, and never moves. Its one
/// list hook puts it in the list of whatever it waits for, and then in the scheduler's.
class waiter : public job, public cancellable {
 public:
  waiter() = default;
  waiter(const waiter&) = delete;
  waiter& operator=(const waiter&) = delete;

  /// Does one of three things:
  ///  - sets `status_`, if the operation completes at once;
  ///  - arranges for finish() to be called later;
  ///  - calls delegate() with a coroutine that does the rest, which keeps rare paths easy to read.
  virtual void begin() = 0;
  /// May poll in the loop's place, and tells whether the operation has then ended. See reactor::linger().
  [[nodiscard]] virtual bool linger() noexcept { return false; }
  void cancel() noexcept override { finish(errc::cancelled); }
  /// How much of the turn's budget the operation uses if it ends without suspending.
  [[nodiscard]] virtual std::ptrdiff_t weight() const noexcept { return 32; }
  /// These two go into error messages.
  [[nodiscard]] virtual std::string_view name() const noexcept = 0;
  [[nodiscard]] virtual std::string_view peer() const noexcept { return {}; }

  /// Records the outcome and, if the operation has suspended, queues its coroutine.
  /// The first outcome stands: serving a waiter can fail the connection, which finishes it too.
  void finish(status outcome = {}) noexcept {
    if (!pending()) [[unlikely]]
      return;
    status_ = outcome;
    if (entry_.entered()) {
      entry_.leave();
      scheduler::current().post(*this);
    } else {
      list_hook<job>::unlink();
    }
  }

  [[nodiscard]] bool pending() const noexcept { return status_ == status::pending(); }

  /// Begins `self`, and tells whether `caller` must suspend. Its final type spares the virtual calls.
  template <std::derived_from<waiter> Final>
  [[gnu::always_inline]] static bool start(Final& self, std::coroutine_handle<> caller, cancel_scope& scope) {
    waiter& base = self;
    if (scope.requested) [[unlikely]] {
      base.status_ = errc::cancelled;
    } else {
      self.begin();
    }
    if (base.pending() && base.rest_) {
      if (base.rest_.start(caller, scope)) return true;
    } else if (base.pending() && !(may_linger && self.linger())) {
      base.continuation_ = caller;
      base.entry_.enter(scope, base);
      return true;
    }
    budget_left -= self.weight();
    if (budget_left > 0) [[likely]]
      return false;
    // Yielding after the work, not before it, keeps operations in the order they were awaited.
    base.continuation_ = caller;
    scheduler::current().defer(base);
    return true;
  }

  /// The outcome, once the operation has ended. It rethrows what a delegate has thrown.
  status final_status() {
    if (pending()) [[unlikely]]
      status_ = rest_.await_resume();
    return status_;
  }

 protected:
  void delegate(task<status> rest) noexcept { rest_ = std::move(rest); }

  status status_ = status::pending();
  scope_entry entry_;

 private:
  task<status> rest_;
};

template <class T>
using waiter_list = list<T, job>;

}  // namespace coucx::detail
