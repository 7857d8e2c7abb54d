#pragma once

#include <string_view>
#include <vector>

#include "coucx/coro/detail/basic_op.hpp"

namespace coucx::detail {

/// Coroutines waiting for a condition, which they check again when they wake.
class wait_list {
  class entry final : public waiter {
   public:
    entry(wait_list* owner, std::string_view name) noexcept : owner_(owner), name_(name) {}
    void begin() noexcept override { owner_->add(*this); }
    [[nodiscard]] std::string_view name() const noexcept override { return name_; }

   private:
    wait_list* owner_;
    std::string_view name_;
  };

 public:
  using wait_op = waiting_op<entry, wait_list*, std::string_view>;

  ~wait_list() { notify_all(errc::cancelled); }

  wait_op wait(std::string_view name) noexcept { return wait_op(this, name); }
  void add(waiter& one) noexcept { waiters_.push_back(one); }
  void notify_all(status outcome = {}) noexcept {
    while (!waiters_.empty()) waiters_.front().finish(outcome);
  }
  [[nodiscard]] bool empty() const noexcept { return waiters_.empty(); }
  [[nodiscard]] std::size_t size() const noexcept { return waiters_.size(); }
  void list_names(std::vector<std::string_view>& names) const {
    for (const waiter& each : waiters_) names.push_back(each.name());
  }

 private:
  waiter_list<waiter> waiters_;
};

}  // namespace coucx::detail
