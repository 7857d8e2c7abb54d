#pragma once

#include <memory>
#include <new>

#include "coucx/coro/operation.hpp"

namespace coucx::detail {

/// A light front for an operation that usually completes inline. Setting up and tearing down what a
/// suspension needs costs as much as a small send, so `Full` is made only if it is needed.
///
/// `Derived` provides `attempt()`, which tells whether the operation has succeeded, `value()` and
/// `weight()` for that case, and `make_full()`, which gives a `Full` that carries on from the attempt.
template <class Derived, class Full>
class [[nodiscard]] quick_op : public awaitable<Derived> {
 public:
  // NOLINTNEXTLINE(modernize-use-equals-default): the union makes a default one deleted
  quick_op() noexcept {}
  quick_op(quick_op&& /*unstarted*/) noexcept {}
  [[gnu::always_inline]] ~quick_op() {
    if (engaged_) destroy_full();
  }

  [[gnu::always_inline]] bool start(std::coroutine_handle<> caller, cancel_scope& scope) {
    if (scope.requested || budget_left <= 0 || !self().attempt()) [[unlikely]]
      return start_full(caller, scope);
    budget_left -= self().weight();
    return false;
  }

  [[gnu::always_inline]] value_of<Full> await_resume() {
    if (engaged_) return full_.await_resume();
    return self().value();
  }

  [[gnu::always_inline]] result<value_of<Full>> outcome() {
    if (engaged_) return full_.outcome();
    return success_of([this] { return self().value(); });
  }

 protected:
  /// Null while the attempt is under way.
  [[nodiscard]] Full* full() noexcept { return engaged_ ? &full_ : nullptr; }

 private:
  Derived& self() noexcept { return static_cast<Derived&>(*this); }

  [[gnu::noinline, gnu::flatten]] bool start_full(std::coroutine_handle<> caller, cancel_scope& scope) {
    new (&full_) Full(self().make_full());
    engaged_ = true;
    return full_.start(caller, scope);
  }
  [[gnu::noinline, gnu::flatten]] void destroy_full() noexcept { std::destroy_at(&full_); }

  bool engaged_ = false;
  union {
    Full full_;
  };
};

}  // namespace coucx::detail
