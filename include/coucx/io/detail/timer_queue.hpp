#pragma once

#include <cstddef>
#include <vector>

#include "coucx/io/clock.hpp"

namespace coucx::detail {

class timer_queue;

/// A deadline in a timer_queue. It leaves the queue when destroyed; a copy starts outside it.
class timer {
 public:
  /// Called by the loop, outside UCX.
  virtual void expire() noexcept = 0;
  void disarm() noexcept;
  [[nodiscard]] bool armed() const noexcept { return queue_ != nullptr; }

 protected:
  timer() = default;
  timer(const timer& /*other*/) noexcept {}
  ~timer() { disarm(); }

 private:
  friend class timer_queue;
  timer_queue* queue_ = nullptr;
  std::size_t index_ = 0;
};

/// A binary heap whose timers know their place, so that one can leave in logarithmic time.
class timer_queue {
 public:
  timer_queue() = default;
  timer_queue(const timer_queue&) = delete;
  timer_queue& operator=(const timer_queue&) = delete;
  ~timer_queue();

  void add(timer& item, clock::time_point due);
  void remove(timer& item) noexcept;
  void expire_until(clock::time_point now) noexcept;

  [[nodiscard]] std::size_t size() const noexcept { return heap_.size(); }
  [[nodiscard]] clock::time_point next_due() const noexcept {
    return heap_.empty() ? clock::time_point::max() : heap_.front().due;
  }

 private:
  struct entry {
    clock::time_point due;
    timer* item;
  };
  void settle(std::size_t hole, entry moving) noexcept;

  std::vector<entry> heap_;
};

inline void timer::disarm() noexcept {
  if (queue_ != nullptr) queue_->remove(*this);
}

}  // namespace coucx::detail
