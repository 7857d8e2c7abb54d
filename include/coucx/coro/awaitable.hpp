#pragma once

#include <concepts>
#include <coroutine>
#include <type_traits>
#include <utility>

#include "coucx/base/result.hpp"

namespace coucx {
namespace detail {

class cancellable {
 public:
  /// Asks the operation to end soon. It only queues work and never resumes a coroutine.
  virtual void cancel() noexcept = 0;

 protected:
  cancellable() = default;
  cancellable(const cancellable&) = default;
  ~cancellable() = default;
};

/// Shared by a chain of nested tasks, which waits on at most one thing at a time. A request stays in force.
struct cancel_scope {
  cancellable* target = nullptr;
  bool requested = false;

  void request() noexcept {
    if (std::exchange(requested, true)) return;
    if (target != nullptr) target->cancel();
  }
};

/// Stands in for the scope of a coroutine type that is not ours, which nothing can cancel.
inline constinit thread_local cancel_scope foreign_scope;

/// Makes `co_await` call `Derived::start(continuation, scope)`, which returns whether it suspended.
///
/// Nothing happens before `start`, and until then an operation may be moved. A `bool` await_suspend
/// keeps the stack flat when operations complete inline; symmetric transfer does not on g++ at -O0.
template <class Derived>
class awaitable {
 public:
  [[nodiscard]] constexpr bool await_ready() const noexcept { return false; }

  template <class Promise>
  [[gnu::always_inline]] bool await_suspend(std::coroutine_handle<Promise> caller) {
    auto& self = static_cast<Derived&>(*this);
    if constexpr (requires { caller.promise().coucx_scope(); }) {
      return self.start(caller, caller.promise().coucx_scope());
    } else {
      return self.start(caller, foreign_scope);
    }
  }
};

/// Holds the place of `target` in a scope for as long as it is suspended.
class scope_entry {
 public:
  scope_entry() = default;
  scope_entry(const scope_entry& /*other*/) noexcept {}
  scope_entry& operator=(const scope_entry&) = delete;
  ~scope_entry() { leave(); }

  void enter(cancel_scope& scope, cancellable& target) noexcept {
    scope_ = &scope;
    scope.target = &target;
  }
  void leave() noexcept {
    if (scope_ != nullptr) std::exchange(scope_, nullptr)->target = nullptr;
  }
  [[nodiscard]] bool entered() const noexcept { return scope_ != nullptr; }

 private:
  cancel_scope* scope_ = nullptr;
};

}  // namespace detail

/// A task or any other coucx awaitable. It starts when awaited, is awaited once, and can be cancelled.
/// Destroying one in mid-await is safe: nothing refers to it or its buffers afterwards.
/// @ingroup tasks
template <class T>
concept operation = std::move_constructible<T> &&
                    requires(T op, std::coroutine_handle<> caller, detail::cancel_scope& scope) {
                      { op.start(caller, scope) } -> std::same_as<bool>;
                      op.await_resume();
                      op.outcome();
                    };

/// What `co_await` on `Op` gives.
/// @ingroup tasks
template <operation Op>
using value_of = decltype(std::declval<Op&>().await_resume());

}  // namespace coucx
