#pragma once

#include <string_view>
#include <vector>

#include "coucx/coro/detail/scheduler.hpp"
#include "coucx/coro/task.hpp"

namespace coucx {
namespace detail {

/// The part of an operation that others see while it is suspended. Its one list hook puts it in the
/// list of whatever it waits for, and then in the scheduler's.
class waiter : public job, public cancellable {
 public:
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

  void cancel() noexcept override { finish(errc::cancelled); }

  [[nodiscard]] virtual std::string_view name() const noexcept = 0;
  [[nodiscard]] bool pending() const noexcept { return status_ == status::pending(); }

 protected:
  status status_ = status::pending();
  scope_entry entry_;
};

template <class T>
using waiter_list = list<T, job>;

/// The one submit-and-complete mechanism. `Derived::begin()` does one of three things:
///  - sets `status_`, when the operation completes inline;
///  - arranges for `finish()` to be called later;
///  - calls `delegate()` with a coroutine that does the rest, which keeps rare paths easy to read.
template <class Derived, class T = void, class Base = waiter>
class [[nodiscard]] basic_op : public Base, public awaitable<Derived> {
 public:
  using Base::Base;

  [[gnu::always_inline]] bool start(std::coroutine_handle<> caller, cancel_scope& scope) {
    if (scope.requested) [[unlikely]] {
      this->status_ = errc::cancelled;
    } else {
      self().begin();
    }
    if (this->pending() && suspend(caller, scope)) return true;
    budget_left -= self().weight();
    if (budget_left > 0) [[likely]]
      return false;
    // Yielding after the work, not before it, keeps operations in the order they were awaited.
    self().pin();
    this->continuation_ = caller;
    scheduler::current().defer(*this);
    return true;
  }

  [[gnu::always_inline]] T await_resume() {
    if (final_status().failed()) [[unlikely]]
      self().throw_failure();
    return self().value();
  }

  result<T> outcome() {
    if (final_status().failed()) [[unlikely]]
      return this->status_.code();
    return success_of([this] { return self().value(); });
  }

  status final_status() {
    if (this->pending()) [[unlikely]]
      this->status_ = rest_.await_resume();
    return this->status_;
  }

  // Defaults, which Derived may hide.
  void value() const noexcept {}
  /// How much of the turn's budget an inline completion uses.
  [[nodiscard]] static constexpr std::ptrdiff_t weight() noexcept { return 32; }
  /// Takes ownership of whatever must outlive a suspension.
  void pin() noexcept {
    if constexpr (requires(Base& base) { base.pin(); }) Base::pin();
  }
  [[noreturn]] void throw_failure() const {
    if constexpr (requires(const Base& base) { base.peer(); }) {
      raise(this->status_, this->name(), this->peer());
    } else {
      raise(this->status_, this->name());
    }
  }

 protected:
  void delegate(task<status> rest) noexcept { rest_ = std::move(rest); }

 private:
  Derived& self() noexcept { return static_cast<Derived&>(*this); }

  bool suspend(std::coroutine_handle<> caller, cancel_scope& scope) {
    if constexpr (requires(Base& base) { base.linger(); }) {
      if (may_linger && !rest_ && self().linger()) return false;
    }
    self().pin();
    if (rest_) return rest_.start(caller, scope);
    this->continuation_ = caller;
    this->entry_.enter(scope, *this);
    return true;
  }

  task<status> rest_;
};

/// Awaits a basic_op for its status alone. Delegates use it, so that failures cost no exception.
template <class Op>
class status_of : public awaitable<status_of<Op>> {
 public:
  explicit status_of(Op& op) : op_(op) {}
  explicit status_of(Op&& op) : op_(op) {}  // A temporary lives to the end of the co_await expression.
  bool start(std::coroutine_handle<> caller, cancel_scope& scope) { return op_.start(caller, scope); }
  status await_resume() { return op_.final_status(); }

 private:
  Op& op_;
};

/// Coroutines waiting for a condition, which they check again when they wake.
class wait_list {
 public:
  class wait_op : public basic_op<wait_op> {
   public:
    wait_op(wait_list& owner, std::string_view name) : owner_(&owner), name_(name) {}
    void begin() noexcept { owner_->add(*this); }
    [[nodiscard]] std::string_view name() const noexcept override { return name_; }

   private:
    wait_list* owner_;
    std::string_view name_;
  };

  ~wait_list() { notify_all(errc::cancelled); }

  wait_op wait(std::string_view name) noexcept { return {*this, name}; }
  void add(waiter& one) noexcept { waiters_.push_back(one); }
  void notify_all(status outcome = {}) noexcept {
    while (!waiters_.empty()) waiters_.front().finish(outcome);
  }
  [[nodiscard]] bool empty() const noexcept { return waiters_.empty(); }
  [[nodiscard]] std::size_t size() const noexcept { return waiters_.size(); }
  void list_names(std::vector<std::string_view>& names) const {
    for (const waiter& each : waiters_) names.push_back(each.name());
  }

 private:
  waiter_list<waiter> waiters_;
};

/// Completes inline, having spent `Weight` of the budget.
template <std::ptrdiff_t Weight>
class checkpoint_op : public basic_op<checkpoint_op<Weight>> {
 public:
  void begin() noexcept { this->status_ = {}; }
  [[nodiscard]] static constexpr std::ptrdiff_t weight() noexcept { return Weight; }
  [[nodiscard]] std::string_view name() const noexcept override { return "task"; }
};

}  // namespace detail

/// Lets the loop poll and other coroutines run. Throws if the task has been cancelled.
/// @ingroup tasks
[[nodiscard]] inline auto yield() noexcept { return detail::checkpoint_op<detail::turn_budget>(); }

/// Throws if the task has been cancelled, and yields only if it has had its share of the turn.
/// @ingroup tasks
[[nodiscard]] inline auto checkpoint() noexcept { return detail::checkpoint_op<1>(); }

}  // namespace coucx
