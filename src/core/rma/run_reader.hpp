#pragma once

#include "core/rma/block_run.hpp"
#include "coucx/core/detail/rma/access.hpp"
#include "coucx/core/detail/rma/block_source.hpp"

namespace coucx::detail {

/// Goes through a list, checks each block, and joins those that are adjacent on both sides.
class run_reader {
 public:
  run_reader(const peer_link& link, block_source& blocks, access_request::type kind) noexcept
      : link_(link), blocks_(blocks), kind_(kind) {}

  void rewind() {
    blocks_.rewind();
    count_ = 0;
    is_at_end_ = false;
  }

  /// Gives the next block as it is. False at the end, and at a bad block.
  [[nodiscard]] bool next_block(listed_block& block) {
    is_at_end_ = is_at_end_ || !blocks_.next(block);
    if (is_at_end_) return false;
    fault_ = check_access(link_, block.target,
                          {.kind = kind_, .offset = block.offset, .size = block.local.size()});
    is_at_end_ = fault_.failed();
    count_ += is_at_end_ ? 0 : 1;
    return !is_at_end_;
  }

  /// Gives the next run, which may be empty. False at the end, and at a bad block.
  [[nodiscard]] bool next_run(block_run& run) {
    constexpr int most_joined = 1024;  // So that a call takes a bounded time.
    run = std::exchange(ahead_, {});
    listed_block block;
    for (int joined = 0; joined < most_joined; ++joined) {
      if (!next_block(block)) return fault_.ok() && run.size() != 0;
      --budget_left;
      const const_buffer local = identified(block.local);
      const bool joins = run.target.get() == block.target && run.offset + run.size() == block.offset &&
                         run.data() + run.size() == local.data() &&
                         run.registration() == local.registration() && run.type() == local.type();
      if (joins) {
        static_cast<mutable_buffer&>(run) = {run.data(), run.size() + local.size(), run.type(),
                                             run.registration()};
      } else if (local.size() != 0) {
        const bool is_first = run.size() == 0;
        (is_first ? run : ahead_) = {
            {const_cast<std::byte*>(local.data()), local.size(), local.type(), local.registration()},
            ref(block.target),
            block.offset};
        if (!is_first) break;
      }
    }
    return true;
  }

  /// Has the processor find the pages of the next run while this one is being copied.
  void prefetch_mapped() const noexcept {
    if (!ahead_.target || !ahead_.target->mapping) return;
    __builtin_prefetch(ahead_.data());
    __builtin_prefetch(ahead_.target->mapping->data() + ahead_.offset);
  }

  [[nodiscard]] status fault() const noexcept { return fault_; }
  /// How many good blocks it has read.
  [[nodiscard]] std::size_t count() const noexcept { return count_; }

 private:
  const peer_link& link_;
  block_source& blocks_;
  const access_request::type kind_;
  block_run ahead_;
  std::size_t count_ = 0;
  status fault_;
  bool is_at_end_ = false;
};

}  // namespace coucx::detail
