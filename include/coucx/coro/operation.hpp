#pragma once

#include "coucx/coro/detail/basic_op.hpp"

namespace coucx {
namespace detail {

/// Completes at once, having spent `Weight` of the budget.
template <std::ptrdiff_t Weight>
class budget_waiter final : public waiter {
 public:
  void begin() noexcept override { status_ = {}; }
  [[nodiscard]] std::ptrdiff_t weight() const noexcept override { return Weight; }
  [[nodiscard]] std::string_view name() const noexcept override { return "task"; }
};

}  // namespace detail

/// Lets the loop poll and other coroutines run. Throws if the task has been cancelled.
/// @ingroup tasks
[[nodiscard]] inline auto yield() noexcept {
  return detail::wait_as<detail::budget_waiter<detail::turn_budget>>();
}

/// Throws if the task has been cancelled, and yields only if it has had its share of the turn.
/// @ingroup tasks
[[nodiscard]] inline auto checkpoint() noexcept { return detail::wait_as<detail::budget_waiter<1>>(); }

}  // namespace coucx
