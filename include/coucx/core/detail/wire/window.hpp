#pragma once

#include <utility>

#include "coucx/core/detail/wire/credit.hpp"

namespace coucx::detail {

/// The receiving half of a flow: it tells when to return credit, and when a sender has ignored the window.
class window {
 public:
  window() = default;
  explicit window(std::int64_t size) : until_return_(size / 4), step_(size / 4), size_(size) {}

  /// What to grant once, on top of the initial_window.
  [[nodiscard]] std::uint64_t opening_grant() const noexcept {
    return static_cast<std::uint64_t>(size_ - initial_window);
  }

  /// False if more than `cap` was unread already.
  [[nodiscard]] bool arrived(std::int64_t cost, std::int64_t cap) noexcept {
    return std::exchange(unread_, unread_ + cost) <= cap;
  }

  /// Gives the credit to return now, which is usually none.
  [[nodiscard, gnu::always_inline]] std::uint64_t consumed(std::int64_t cost) noexcept {
    unread_ -= cost;
    until_return_ -= cost;
    if (until_return_ > 0) [[likely]]
      return 0;
    return take_owed(size_ / 4);
  }

  /// For a sender that has run short: gives all that is owed, and has the next message's credit return at
  /// once too.
  [[nodiscard]] std::uint64_t hurry() noexcept { return take_owed(1); }

 private:
  std::uint64_t take_owed(std::int64_t next_step) noexcept {
    return static_cast<std::uint64_t>(std::exchange(step_, next_step) -
                                      std::exchange(until_return_, next_step));
  }

  std::int64_t until_return_ = unlimited_credit / 4;
  std::int64_t step_ = unlimited_credit / 4;
  std::int64_t size_ = unlimited_credit;
  std::int64_t unread_ = 0;
};

}  // namespace coucx::detail
