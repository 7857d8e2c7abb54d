#pragma once

#include "coucx/core/detail/wire/send_budget.hpp"
#include "coucx/coro/detail/wait_list.hpp"
#include "coucx/coro/semaphore.hpp"
#include "coucx/coro/task.hpp"

namespace coucx::detail {

/// The sending half of one family or channel: its credit, and the queue of those who send.
///
/// A send needs room in the receiver's window and in the connection's budget. The window may be overshot by
/// one message. Credit is drawn from both in bulk, so that a send only compares and subtracts.
class flow final : send_budget::account {
 public:
  flow(send_budget& budget, bool for_channel) noexcept : account(for_channel), budget_(budget) {
    budget.add(*this);
  }
  flow(const flow&) = delete;
  flow& operator=(const flow&) = delete;
  ~flow() = default;

  /// Whether a send of that cost may skip admit().
  [[nodiscard, gnu::always_inline]] bool open(std::int64_t cost) noexcept {
    return !in_use() && affords(cost);
  }
  [[nodiscard, gnu::always_inline]] bool affords(std::int64_t cost) noexcept {
    return credit_ >= cost || draw(cost);
  }
  /// Gives how much of `wanted` can be spent now, without overshooting the window.
  [[nodiscard, gnu::always_inline]] std::int64_t afford_up_to(std::int64_t wanted) noexcept {
    return credit_ >= wanted ? wanted : draw_up_to(wanted);
  }
  /// Draws `cost` whatever the window and the budget say, for a message that a reader has asked for.
  void overdraw(std::int64_t cost) noexcept;
  void spend(std::int64_t cost) noexcept { credit_ -= cost; }
  /// Lets other flows have what this one has drawn beyond its share.
  void trim() noexcept;
  /// Whether only the budget keeps it from sending, and might do so even once everything of its own has been
  /// read.
  [[nodiscard]] bool depends_on_others_for(std::int64_t cost) const noexcept;

  void widen(std::uint64_t amount) noexcept;
  /// The receiver has read or dropped that much.
  void repay(std::uint64_t amount) noexcept;
  /// For a receiver that returns no credit.
  void stop_counting() noexcept;

  /// Fails waiting and later sends. The first reason stays.
  void shut(status why) noexcept;
  [[nodiscard]] status state() const noexcept { return shut_; }

  /// The turn, if a send of that cost may start now.
  [[nodiscard]] semaphore::permit try_admit(std::int64_t cost) noexcept {
    return open(cost) ? turn_.try_acquire() : semaphore::permit();
  }
  [[nodiscard]] bool in_use() const noexcept { return turn_.available() == 0; }
  /// Waits for earlier senders. Later ones wait for as long as `turn` is held. Harmless to cancel.
  task<status> take_turn(semaphore::permit& turn, bool briefly = false);
  /// Waits for the turn, unless `turn` holds it already, and then until it affords `cost`. Harmless to
  /// cancel.
  task<status> admit(semaphore::permit& turn, std::int64_t cost);

  /// For the holder of the turn, who cannot send yet: waits until the flow changes or poke() is called.
  [[nodiscard]] wait_list::wait_op wait() noexcept;
  void poke() noexcept { changed_.notify_all(); }

  /// For a sender that is done while others still queue. If it went on at once, its next send would join
  /// the queue, which would then never empty. It is woken when the queue empties or has to wait.
  [[nodiscard]] auto park() noexcept { return parked_.wait("send"); }
  void unpark() noexcept { parked_.notify_all(); }

  [[nodiscard]] std::size_t waiting() const noexcept { return turn_.waiting() + changed_.size(); }

 private:
  void on_relief() noexcept override { poke(); }
  [[nodiscard]] bool window_is_open() const noexcept { return shut_.ok() && credit_ + window_ > 0; }
  [[nodiscard]] bool draw(std::int64_t cost) noexcept;
  [[nodiscard]] std::int64_t draw_up_to(std::int64_t wanted) noexcept;
  void take(std::int64_t amount) noexcept;

  std::int64_t credit_ = 0;  // Drawn, and not yet spent.
  semaphore turn_{1};
  std::int64_t window_ = initial_window;  // Not yet drawn.
  send_budget& budget_;
  wait_list changed_;
  wait_list parked_;
  status shut_;
  bool has_told_peer_ = false;  // Of a shortage, since it last repaid anything.
};

}  // namespace coucx::detail
