#pragma once

#include "coucx/coro/detail/wait_list.hpp"
#include "coucx/coro/operation.hpp"

namespace coucx {

/// A flag that coroutines on one thread wait for. Destroying it cancels them.
/// @ingroup tasks
class event {
  class flag_waiter final : public detail::waiter {
   public:
    explicit flag_waiter(event* owner) noexcept : owner_(owner) {}
    void begin() noexcept override {
      if (owner_->set_) {
        status_ = {};
      } else {
        owner_->waiters_.add(*this);
      }
    }
    [[nodiscard]] std::string_view name() const noexcept override { return "event::wait"; }

   private:
    event* owner_;
  };

 public:
  /// Raises the flag. Waiters resume later in this turn of the loop, not inside the call.
  void set() noexcept {
    set_ = true;
    waiters_.notify_all();
  }
  /// Lowers the flag.
  void reset() noexcept { set_ = false; }
  /// Whether the flag is raised.
  [[nodiscard]] bool is_set() const noexcept { return set_; }
  /// Waits until the flag is raised. Cancelling it is harmless.
  [[nodiscard]] auto wait() noexcept { return detail::wait_as<flag_waiter>(this); }

 private:
  detail::wait_list waiters_;
  bool set_ = false;
};

}  // namespace coucx
