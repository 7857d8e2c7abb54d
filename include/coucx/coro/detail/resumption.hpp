#pragma once

#include <coroutine>

namespace coucx::detail {

/// Stands in for an awaiting coroutine, and calls `Derived::resumed()` where that would be resumed.
/// Plain objects can then await an operation without the cost of a frame.
///
/// g++ and clang share the layout that this imitates: a handle points to two functions, which take it.
template <class Derived>
class resumption {
 public:
  [[nodiscard]] std::coroutine_handle<> handle() noexcept {
    return std::coroutine_handle<>::from_address(this);
  }

 private:
  friend Derived;
  resumption() = default;

  static void resume(void* self) noexcept {
    static_cast<Derived*>(static_cast<resumption*>(self))->resumed();
  }

  [[maybe_unused]] void (*resume_)(void*) = resume;
  [[maybe_unused]] void (*destroy_)(void*) = nullptr;  // Nothing destroys the coroutine that awaits it.
};

}  // namespace coucx::detail
