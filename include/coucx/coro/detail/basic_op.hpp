#pragma once

#include <memory>
#include <new>
#include <tuple>
#include <utility>

#include "coucx/coro/detail/waiter.hpp"

namespace coucx::detail {

/// A waiter that an operation can hold. It has a `value()` unless the operation gives void.
template <class T>
concept final_waiter = std::derived_from<T, waiter> && std::is_final_v<T> && !std::is_abstract_v<T>;

template <class Waiter>
[[gnu::always_inline]] inline auto take_value(Waiter& ended) {
  if constexpr (requires { ended.value(); }) return ended.value();
}

template <class Waiter>
using waiter_value = decltype(take_value(std::declval<Waiter&>()));

/// What basic_op needs of the class that derives from it.
template <class Op, class Waiter>
concept operation_steps = requires(Op& op) {
  /// Tries to complete inline. If it succeeds, the operation holds its value and refers to no handle again.
  { op.attempt() } -> std::same_as<bool>;
  /// After an attempt that succeeded: the value, and how much of the turn's budget it used.
  { op.value() } -> std::same_as<waiter_value<Waiter>>;
  { op.weight() } -> std::same_as<std::ptrdiff_t>;
  /// Otherwise: a waiter that carries on from the attempt, or from the start if none was made.
  { op.make_waiter() } -> std::same_as<Waiter>;
};

/// The base of every operation. `Derived` holds the arguments, and provides the operation_steps.
///
/// Setting up and tearing down what a suspension needs costs as much as a small send, so the `Waiter` is
/// made only if the attempt does not succeed.
template <class Derived, final_waiter Waiter>
class [[nodiscard]] basic_op : public awaitable<Derived> {
 public:
  // NOLINTNEXTLINE(modernize-use-equals-default): the union makes a default one deleted
  basic_op() noexcept {}
  basic_op(basic_op&& /*unstarted*/) noexcept {}
  [[gnu::always_inline]] ~basic_op() {
    if (has_waiter_) destroy_waiter();
  }

  [[gnu::always_inline]] bool start(std::coroutine_handle<> caller, cancel_scope& scope) {
    static_assert(operation_steps<Derived, Waiter>);
    if (scope.requested || budget_left <= 0 || !self().attempt()) [[unlikely]]
      return start_waiter(caller, scope);
    budget_left -= self().weight();
    return false;
  }

  [[gnu::always_inline]] waiter_value<Waiter> await_resume() {
    if (!has_waiter_) return self().value();
    if (const status fault = waiter_.final_status(); fault.failed()) [[unlikely]]
      raise(fault, waiter_.name(), waiter_.peer());
    return take_value(waiter_);
  }

  [[gnu::always_inline]] result<waiter_value<Waiter>> outcome() {
    if (const status fault = final_status(); fault.failed()) [[unlikely]]
      return fault.code();
    return success_of([this] { return has_waiter_ ? take_value(waiter_) : self().value(); });
  }

  [[gnu::always_inline]] status final_status() { return has_waiter_ ? waiter_.final_status() : status(); }

 protected:
  /// Null while the attempt is under way.
  [[nodiscard]] Waiter* current_waiter() noexcept { return has_waiter_ ? &waiter_ : nullptr; }

 private:
  Derived& self() noexcept { return static_cast<Derived&>(*this); }

  [[gnu::noinline]] bool start_waiter(std::coroutine_handle<> caller, cancel_scope& scope) {
    new (&waiter_) Waiter(self().make_waiter());
    has_waiter_ = true;
    return waiter::start(waiter_, caller, scope);
  }
  [[gnu::noinline]] void destroy_waiter() noexcept { std::destroy_at(&waiter_); }

  bool has_waiter_ = false;
  union {
    Waiter waiter_;
  };
};

/// An operation with no shortcut: it always makes its waiter, from `Args`.
template <final_waiter Waiter, class... Args>
class waiting_op final : public basic_op<waiting_op<Waiter, Args...>, Waiter> {
 public:
  explicit waiting_op(Args... args) noexcept : args_(args...) {}

  static bool attempt() noexcept { return false; }
  static waiter_value<Waiter> value() noexcept { std::unreachable(); }
  [[nodiscard]] static std::ptrdiff_t weight() noexcept { return 0; }
  Waiter make_waiter() const { return std::make_from_tuple<Waiter>(args_); }

 private:
  std::tuple<Args...> args_;
};

template <final_waiter Waiter, class... Args>
[[nodiscard]] waiting_op<Waiter, Args...> wait_as(Args... args) noexcept {
  return waiting_op<Waiter, Args...>(args...);
}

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

}  // namespace coucx::detail
