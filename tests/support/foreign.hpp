#pragma once

#include <coroutine>
#include <exception>
#include <utility>

namespace coucx::testing {

/// A user's coroutine type, which its owner may destroy at any time.
struct foreign {
  struct promise_type {
    foreign get_return_object() { return foreign(std::coroutine_handle<promise_type>::from_promise(*this)); }
    static std::suspend_never initial_suspend() { return {}; }
    static std::suspend_always final_suspend() noexcept { return {}; }
    static void return_void() {}
    static void unhandled_exception() { std::terminate(); }
  };
  explicit foreign(std::coroutine_handle<> started) : frame(started) {}
  foreign(foreign&& other) noexcept : frame(std::exchange(other.frame, {})) {}
  ~foreign() {
    if (frame) frame.destroy();
  }
  std::coroutine_handle<> frame;
};

}  // namespace coucx::testing
