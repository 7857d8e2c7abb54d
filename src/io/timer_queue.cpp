#include "coucx/io/detail/timer_queue.hpp"

namespace coucx::detail {

timer_queue::~timer_queue() {
  for (const entry& each : heap_) each.item->queue_ = nullptr;
}

void timer_queue::add(timer& item, clock::time_point due) {
  item.disarm();
  heap_.emplace_back();
  item.queue_ = this;
  settle(heap_.size() - 1, {due, &item});
}

void timer_queue::remove(timer& item) noexcept {
  item.queue_ = nullptr;
  const entry last = heap_.back();
  heap_.pop_back();
  if (last.item != &item) settle(item.index_, last);
}

void timer_queue::expire_until(clock::time_point now) noexcept {
  while (next_due() <= now) {
    timer& item = *heap_.front().item;
    remove(item);
    item.expire();
  }
}

void timer_queue::settle(std::size_t hole, entry moving) noexcept {
  const auto fill = [&](entry with) {
    heap_[hole] = with;
    with.item->index_ = hole;
  };
  while (hole > 0 && moving.due < heap_[(hole - 1) / 2].due) {
    fill(heap_[(hole - 1) / 2]);
    hole = (hole - 1) / 2;
  }
  for (std::size_t child = (2 * hole) + 1; child < heap_.size(); child = (2 * hole) + 1) {
    if (child + 1 < heap_.size() && heap_[child + 1].due < heap_[child].due) ++child;
    if (moving.due <= heap_[child].due) break;
    fill(heap_[child]);
    hole = child;
  }
  fill(moving);
}

}  // namespace coucx::detail
