#pragma once

#include <cstdint>

#include "coucx/base/detail/list.hpp"
#include "coucx/coro/semaphore.hpp"

namespace coucx::detail {

/// The accesses of a link that take many steps, so that a flush can wait for those that began before it.
class long_accesses {
 public:
  /// The access lasts until this is unlinked.
  struct entry : list_hook<> {
    std::uint64_t number = 0;
  };

  void begin(entry& added) noexcept {
    added.number = ++begun_;
    running_.push_back(added);
  }
  [[nodiscard]] std::uint64_t begun() const noexcept { return begun_; }
  [[nodiscard]] bool any_of_first(std::uint64_t count) const noexcept {
    return !empty() && running_.front().number <= count;
  }
  [[nodiscard]] bool empty() const noexcept { return running_.empty(); }

  /// Those that lack credit queue here, so that each return of it wakes only one.
  semaphore line_for_credit{1};

 private:
  list<entry> running_;
  std::uint64_t begun_ = 0;
};

}  // namespace coucx::detail
