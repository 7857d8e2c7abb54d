#pragma once

#include <algorithm>
#include <cstdint>

#include "coucx/core/detail/ucx/settings.hpp"
#include "coucx/core/detail/wire/owned_waiter.hpp"
#include "coucx/coro/semaphore.hpp"

namespace coucx::detail {

/// A message of up to this size travels inside a shared-memory queue's element.
inline constexpr std::size_t short_message = 400;

/// An upper bound on the memory that an unread message takes at the receiver. A short one is copied
/// into a small block. A longer one holds whole transport segments. One that goes by rendezvous holds
/// a single segment, with its announcement.
[[nodiscard]] constexpr std::int64_t message_cost(std::size_t size, std::size_t header = 0) noexcept {
  if (size + header <= short_message) [[likely]]
    return 1024;
  return static_cast<std::int64_t>(9216 + (2 * header) + (size < rendezvous_threshold ? 2 * size : 0));
}

/// The sending half of the credit scheme that tags, streams, active messages, served RMA and channels
/// share. A send may start while any credit is left, so the window is overshot by one message at most.
class flow {
 public:
  /// What a sender may assume before it has heard from the receiver.
  static constexpr std::int64_t initial_credit = 128 << 10;
  static constexpr std::int64_t unlimited = std::int64_t{1} << 62;

  /// Whether a send may skip admit().
  [[nodiscard]] bool open() const noexcept { return credit_ > 0 && turn_.available() != 0; }
  [[nodiscard]] std::int64_t credit() const noexcept { return credit_; }
  void spend(std::int64_t cost) noexcept { credit_ -= cost; }

  void grant(std::uint64_t amount) noexcept {
    if (shut_.failed()) return;
    credit_ += static_cast<std::int64_t>(std::min(amount, static_cast<std::uint64_t>(unlimited - credit_)));
    changed_.notify_all();
  }

  /// Fails waiting and later sends. The first reason stays.
  void shut(status why) noexcept {
    if (shut_.ok()) shut_ = why;
    credit_ = 0;
    changed_.notify_all();
    unpark();
  }
  [[nodiscard]] status state() const noexcept { return shut_; }

  /// The turn, if a send may start now.
  [[nodiscard]] semaphore::permit try_admit() noexcept {
    return credit_ > 0 ? turn_.try_acquire() : semaphore::permit();
  }
  [[nodiscard]] bool in_use() const noexcept { return turn_.available() == 0; }
  /// Waits for earlier senders. Later ones wait for as long as `turn` is held. Harmless to cancel.
  task<status> take_turn(semaphore::permit& turn, bool briefly = false);
  /// Waits for the turn, unless `turn` holds it already, and then for credit. Harmless to cancel.
  task<status> admit(semaphore::permit& turn);
  /// For the holder of the turn: waits until the flow changes or poke() is called.
  [[nodiscard]] auto wait() noexcept {
    unpark();
    return changed_.wait("send");
  }
  void poke() noexcept { changed_.notify_all(); }

  /// For a sender that is done while others still queue. If it went on at once, its next send would join
  /// the queue, which would then never empty. It is woken when the queue empties or has to wait.
  [[nodiscard]] auto park() noexcept { return parked_.wait("send"); }
  void unpark() noexcept { parked_.notify_all(); }

  [[nodiscard]] std::size_t waiting() const noexcept { return turn_.waiting() + changed_.size(); }

 private:
  std::int64_t credit_ = initial_credit;
  semaphore turn_{1};
  wait_list changed_;
  wait_list parked_;
  status shut_;
};

/// The receiving half: it tells when to return credit, and when a sender has ignored the window.
class window {
 public:
  window() = default;
  explicit window(std::int64_t size) : until_credit_(size / 4), size_(size) {}

  /// What to grant once, on top of flow::initial_credit.
  [[nodiscard]] std::uint64_t opening_grant() const noexcept {
    return static_cast<std::uint64_t>(size_ - flow::initial_credit);
  }

  /// False if more than `cap` is now unread.
  [[nodiscard]] bool arrived(std::int64_t cost, std::int64_t cap) noexcept {
    return (unread_ += cost) <= cap;
  }

  /// Gives the credit to return now, which is usually none.
  [[nodiscard, gnu::always_inline]] std::uint64_t consumed(std::int64_t cost) noexcept {
    unread_ -= cost;
    until_credit_ -= cost;
    if (until_credit_ > 0) [[likely]]
      return 0;
    return static_cast<std::uint64_t>((size_ / 4) - std::exchange(until_credit_, size_ / 4));
  }

 private:
  std::int64_t until_credit_ = flow::unlimited / 4;
  std::int64_t size_ = flow::unlimited;
  std::int64_t unread_ = 0;
};

}  // namespace coucx::detail
