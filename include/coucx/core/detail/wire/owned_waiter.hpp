#pragma once

#include "coucx/core/detail/wire/requester.hpp"

namespace coucx::detail {

/// A waiter on a worker or a connection, which it keeps alive for as long as it exists itself. That is the
/// only pin that an operation needs, since one that succeeds at its attempt is done with the handle.
class owned_waiter : public waiter {
 public:
  /// `owner` is null if the handle was empty.
  explicit owned_waiter(requester* owner) noexcept : pinned_(owner) {}

  [[nodiscard]] bool linger() noexcept override {
    return pinned_->linger([this] { return !pending(); });
  }
  [[nodiscard]] std::string_view peer() const noexcept override {
    if (!pinned_) return {};
    return status_ == errc::cancelled ? pinned_->label_when_silent() : pinned_->label();
  }

 protected:
  /// False, with the status set, if the handle was empty.
  [[gnu::always_inline]] bool has_owner() noexcept {
    if (!pinned_) [[unlikely]] {
      status_ = errc::invalid_handle;
      return false;
    }
    pinned_->check_thread();
    return true;
  }

  template <std::derived_from<requester> Owner = requester>
  [[nodiscard]] Owner& owner() const noexcept {
    return static_cast<Owner&>(*pinned_);
  }

 private:
  ref<requester> pinned_;
};

/// The share of the turn's budget that an inline transfer of `size` bytes uses.
[[nodiscard]] constexpr std::ptrdiff_t transfer_weight(std::size_t size) noexcept {
  return 32 + static_cast<std::ptrdiff_t>(size / 256);
}

}  // namespace coucx::detail
