#pragma once

#include <cstddef>
#include <utility>

#include "coucx/coro/operation.hpp"

namespace coucx {

/// Limits how many coroutines on one thread do something at once. They are served in order.
/// It must outlive its permits; destroying it cancels those who wait.
/// @ingroup tasks
class semaphore {
 public:
  /// One unit of the semaphore, which goes back when the permit is destroyed.
  class permit {
   public:
    /// Holds nothing.
    permit() = default;
    /// Leaves `other` holding nothing.
    permit(permit&& other) noexcept : owner_(std::exchange(other.owner_, nullptr)) {}
    /// Gives back the unit held so far.
    permit& operator=(permit other) noexcept {
      std::swap(owner_, other.owner_);
      return *this;
    }
    ~permit() {
      if (owner_ != nullptr) owner_->release();
    }
    /// Whether it holds a unit.
    explicit operator bool() const noexcept { return owner_ != nullptr; }
    /// Keeps the unit taken for good, to be matched by a semaphore::release() elsewhere.
    void forget() noexcept { owner_ = nullptr; }

   private:
    friend class semaphore;
    explicit permit(semaphore& owner) noexcept : owner_(&owner) {}
    semaphore* owner_ = nullptr;
  };

 private:
  class unit_waiter final : public detail::waiter {
   public:
    explicit unit_waiter(semaphore* owner) noexcept : owner_(owner) {}
    void begin() noexcept override {
      if (owner_->free_ == 0) {
        owner_->waiters_.push_back(*this);
      } else {
        grant(owner_->try_acquire());
      }
    }
    void grant(permit unit) noexcept {
      permit_ = std::move(unit);
      finish();
    }
    permit value() noexcept { return std::move(permit_); }
    [[nodiscard]] std::string_view name() const noexcept override { return "semaphore::acquire"; }

   private:
    semaphore* owner_;
    permit permit_;
  };

 public:
  /// Starts with `units` free.
  explicit semaphore(std::size_t units) noexcept : free_(units) {}
  ~semaphore() {
    while (!waiters_.empty()) waiters_.front().cancel();
  }

  /// Waits for a unit and gives its permit. Cancelling it is harmless.
  [[nodiscard]] auto acquire() noexcept { return detail::wait_as<unit_waiter>(this); }

  /// A permit that holds a unit only if one was free.
  [[nodiscard]] permit try_acquire() noexcept {
    if (free_ == 0) return {};
    --free_;
    return permit(*this);
  }

  /// Adds a unit.
  void release() noexcept {
    if (waiters_.empty()) {
      ++free_;
    } else {
      waiters_.front().grant(permit(*this));
    }
  }

  /// How many units are free.
  [[nodiscard]] std::size_t available() const noexcept { return free_; }

  /// How many coroutines wait. Takes linear time.
  [[nodiscard]] std::size_t waiting() const noexcept { return waiters_.size(); }

 private:
  std::size_t free_;
  detail::waiter_list<unit_waiter> waiters_;
};

}  // namespace coucx
