#include "coucx/io/detail/mailbox.hpp"

#include "coucx/coro/detail/scheduler.hpp"

namespace coucx::detail {

bool mailbox::send(std::unique_ptr<mail> item) {
  {
    const std::lock_guard lock(mutex_);
    if (closed_) return false;
    incoming_.push_back(*item.release());
  }
  return !arrived_.exchange(true) && asleep_;
}

void mailbox::collect() noexcept {
  const std::lock_guard lock(mutex_);
  arrived_ = false;
  while (!incoming_.empty()) delivering_.push_back(incoming_.front());
}

bool mailbox::deliver() {
  if (arrived_.load(std::memory_order_relaxed)) collect();
  if (delivering_.empty()) return false;
  for (int count = 0; count < 256 && !delivering_.empty(); ++count) {
    budget_left = turn_budget;
    const std::unique_ptr<mail> item(&delivering_.pop_front());
    item->deliver();
  }
  return true;
}

bool mailbox::allow_sleep() noexcept {
  asleep_ = true;
  if (!arrived_ && delivering_.empty()) return true;
  asleep_ = false;
  return false;
}

void mailbox::close() noexcept {
  closed_ = true;
  collect();
  while (!delivering_.empty()) delete &delivering_.pop_front();
}

}  // namespace coucx::detail
