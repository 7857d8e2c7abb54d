#include "coucx/coro/detail/scheduler.hpp"

namespace coucx::detail {

scheduler& scheduler::unbound() noexcept {
  thread_local scheduler without_a_loop;
  return without_a_loop;
}

inline void scheduler::run(job& work) {
  may_linger = static_cast<bool>(work.continuation_);
  if (work.continuation_) {
    work.continuation_.resume();
  } else {
    work.run();
  }
}

void scheduler::run_turn() {
  while (!next_turn_.empty()) ready_.push_back(next_turn_.front());
  // Each job gets a whole budget, so that they take equal turns. Resuming has a price too, or
  // coroutines that keep waking each other would keep the loop from polling.
  constexpr std::ptrdiff_t resume_weight = 8;
  for (std::ptrdiff_t spent = 0; spent < turn_budget && !ready_.empty();) {
    budget_left = turn_budget;
    run(ready_.pop_front());
    spent += turn_budget - budget_left + resume_weight;
  }
  may_linger = false;
}

}  // namespace coucx::detail
