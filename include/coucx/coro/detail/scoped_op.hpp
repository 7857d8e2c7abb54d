#pragma once

#include <utility>

#include "coucx/coro/awaitable.hpp"

namespace coucx::detail {

template <operation Op>
class [[nodiscard]] result_op : public awaitable<result_op<Op>> {
 public:
  explicit result_op(Op&& op) : op_(std::move(op)) {}
  [[gnu::always_inline]] bool start(std::coroutine_handle<> caller, cancel_scope& scope) {
    return op_.start(caller, scope);
  }
  result<value_of<Op>> await_resume() { return op_.outcome(); }
  result<result<value_of<Op>>> outcome() { return {std::in_place, op_.outcome()}; }
  Op&& unwrap() && noexcept { return std::move(op_); }

 private:
  Op op_;
};

/// Runs an operation in a cancellation scope of its own. `Derived` may hide `on_suspend()` and
/// `on_resume()`, and override `cancel()`, which by default passes the request on.
template <class Derived, operation Op>
class [[nodiscard]] scoped_op : public awaitable<Derived>, public cancellable {
 public:
  explicit scoped_op(Op&& op) : op_(std::move(op)) {}
  scoped_op(scoped_op&&) noexcept(std::is_nothrow_move_constructible_v<Op>) = default;
  virtual ~scoped_op() = default;

  [[gnu::always_inline]] bool start(std::coroutine_handle<> caller, cancel_scope& scope) {
    if (scope.requested) [[unlikely]]
      self().cancel();
    if (!op_.start(caller, inner_)) return false;
    entry_.enter(scope, *this);
    if (scope.requested) [[unlikely]]
      self().cancel();  // The operation itself may have asked for it.
    self().on_suspend();
    return true;
  }

  value_of<Op> await_resume() {
    resumed();
    return op_.await_resume();
  }
  result<value_of<Op>> outcome() {
    resumed();
    return op_.outcome();
  }

  void cancel() noexcept override { inner_.request(); }
  void on_suspend() noexcept {}
  void on_resume() noexcept {}

 protected:
  cancel_scope inner_;

 private:
  Derived& self() noexcept { return static_cast<Derived&>(*this); }
  void resumed() noexcept {
    if (!entry_.entered()) return;
    entry_.leave();
    self().on_resume();
  }

  Op op_;
  scope_entry entry_;
};

template <operation Op>
class shielded_op final : public scoped_op<shielded_op<Op>, Op> {
 public:
  using scoped_op<shielded_op, Op>::scoped_op;
  void cancel() noexcept override {}
};

}  // namespace coucx::detail
