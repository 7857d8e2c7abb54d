#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

#include "coucx/base/detail/recycler.hpp"
#include "coucx/coro/awaitable.hpp"

namespace coucx {

template <class T = void>
class task;

namespace detail {

struct promise_base : recycled {
  struct resume_caller : std::suspend_always {
    template <class Promise>
    void await_suspend(std::coroutine_handle<Promise> self) noexcept {
      // The caller is set only once the task has suspended. Until then it is on the stack below us.
      if (const auto caller = self.promise().caller) caller.resume();
    }
  };

  static std::suspend_always initial_suspend() noexcept { return {}; }
  static resume_caller final_suspend() noexcept { return {}; }
  void unhandled_exception() noexcept { failure = std::current_exception(); }
  [[nodiscard]] cancel_scope& coucx_scope() const noexcept { return *scope; }

  cancel_scope* scope = nullptr;
  std::coroutine_handle<> caller;
  std::exception_ptr failure;
};

template <class T>
struct promise : promise_base {
  task<T> get_return_object() noexcept;
  template <class From = T>
  void return_value(From&& from) {
    value.emplace(std::forward<From>(from));
  }
  T take() { return std::move(*value); }

  std::optional<T> value;
};

template <>
struct promise<void> : promise_base {
  task<void> get_return_object() noexcept;
  static void return_void() noexcept {}
  static void take() noexcept {}
};

}  // namespace detail

/// A coroutine that produces a `T` or throws.
///
/// It starts when awaited and stays on that thread. Cancelling it cancels the operation that it is
/// waiting on and every later one. Dropping it unstarted runs nothing.
/// @ingroup tasks
template <class T>
class [[nodiscard]] task : public detail::awaitable<task<T>> {
 public:
  /// An empty task. Awaiting it throws errc::invalid_handle.
  task() = default;
  /// Leaves `other` empty.
  task(task&& other) noexcept : frame_(std::exchange(other.frame_, {})) {}
  /// Destroys the coroutine held so far.
  task& operator=(task other) noexcept {
    std::swap(frame_, other.frame_);
    return *this;
  }
  ~task() {
    if (frame_) frame_.destroy();
  }

  /// Whether it holds a coroutine.
  explicit operator bool() const noexcept { return static_cast<bool>(frame_); }

  /// @cond
  using promise_type = detail::promise<T>;
  explicit task(std::coroutine_handle<promise_type> frame) noexcept : frame_(frame) {}

  [[gnu::always_inline]] bool start(std::coroutine_handle<> caller, detail::cancel_scope& scope) {
    if (frame_ && frame_.promise().scope != nullptr) [[unlikely]]
      *this = {};  // It was awaited before.
    if (!frame_) [[unlikely]]
      return false;
    frame_.promise().scope = &scope;
    frame_.resume();
    if (frame_.done()) return false;
    frame_.promise().caller = caller;
    return true;
  }

  T await_resume() {
    if (!frame_) [[unlikely]]
      detail::raise(errc::invalid_handle, "awaiting a task that is empty or was awaited before");
    if (frame_.promise().failure) [[unlikely]]
      std::rethrow_exception(frame_.promise().failure);
    return frame_.promise().take();
  }

  result<T> outcome() {
    return detail::caught([this] { return await_resume(); });
  }
  /// @endcond

 private:
  std::coroutine_handle<promise_type> frame_;
};

namespace detail {

template <class T>
task<T> promise<T>::get_return_object() noexcept {
  return task<T>(std::coroutine_handle<promise>::from_promise(*this));
}

inline task<void> promise<void>::get_return_object() noexcept {
  return task<void>(std::coroutine_handle<promise>::from_promise(*this));
}

}  // namespace detail
}  // namespace coucx
