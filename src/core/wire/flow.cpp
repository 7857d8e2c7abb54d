#include "coucx/core/detail/wire/flow.hpp"

#include <algorithm>

namespace coucx::detail {

void flow::take(std::int64_t amount) noexcept {
  credit_ += amount;
  window_ -= amount;
  held += amount;
}

[[gnu::noinline]] std::int64_t flow::draw_up_to(std::int64_t wanted) noexcept {
  if (!window_is_open()) return credit_;
  const std::int64_t bulk = std::max(wanted, budget_.share_of(*this) / 2) - credit_;
  take(std::max<std::int64_t>(std::min({bulk, window_, budget_.available_to(*this)}), 0));
  return std::min(credit_, wanted);
}

[[gnu::noinline]] bool flow::draw(std::int64_t cost) noexcept {
  if (!window_is_open()) return false;
  // Only a raised UCX_RNDV_THRESH makes a message cost more than a family's share.
  const bool goes_alone = !is_channel && held == credit_;
  if (!goes_alone && budget_.available_to(*this) < cost - credit_) return false;
  if (draw_up_to(cost) < cost) overdraw(cost);
  return true;
}

void flow::overdraw(std::int64_t cost) noexcept { take(std::max<std::int64_t>(cost - credit_, 0)); }

void flow::trim() noexcept {
  const std::int64_t excess = credit_ - budget_.share_of(*this);
  if (excess <= 0) return;
  take(-excess);
  budget_.note_relief();
}

bool flow::depends_on_others_for(std::int64_t cost) const noexcept {
  return window_is_open() && cost > budget_.share_of(*this);
}

void flow::widen(std::uint64_t amount) noexcept {
  window_ += static_cast<std::int64_t>(
      std::min<std::uint64_t>(amount, std::max<std::int64_t>(unlimited_credit - window_, 0)));
  poke();
}

void flow::repay(std::uint64_t amount) noexcept {
  const std::uint64_t owed = std::min<std::uint64_t>(amount, std::max<std::int64_t>(held - credit_, 0));
  if (owed == 0) return;
  held -= static_cast<std::int64_t>(owed);
  has_told_peer_ = false;
  widen(owed);
  budget_.note_relief();
}

void flow::stop_counting() noexcept {
  held = 0;
  if (shut_.ok()) credit_ = unlimited_credit;
  poke();
}

void flow::shut(status why) noexcept {
  if (shut_.ok()) shut_ = why;
  held -= std::min(held, std::exchange(credit_, 0));
  poke();
  unpark();
}

wait_list::wait_op flow::wait() noexcept {
  // The receiver saves credit up until it owes a quarter of a window, which a flow that is short may never
  // reach.
  if (window_is_open()) budget_.note_shortage(!std::exchange(has_told_peer_, true));
  unpark();
  return changed_.wait("send");
}

task<status> flow::take_turn(semaphore::permit& turn, bool briefly) {
  auto acquire = turn_.acquire();
  const status acquired = co_await status_of(acquire);
  if (acquired.ok()) turn = acquire.await_resume();
  if (!briefly) unpark();
  co_return acquired;
}

task<status> flow::admit(semaphore::permit& turn, std::int64_t cost) {
  status outcome = shut_;
  if (outcome.ok() && !turn) turn = turn_.try_acquire();
  if (outcome.ok() && !turn) outcome = co_await take_turn(turn, true);
  while (outcome.ok() && shut_.ok() && !affords(cost)) outcome = co_await status_of(wait());
  co_return outcome.ok() ? shut_ : outcome;
}

}  // namespace coucx::detail
