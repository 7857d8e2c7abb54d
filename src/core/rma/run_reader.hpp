#pragma once

#include "core/rma/block_run.hpp"
#include "coucx/core/detail/rma/access.hpp"
#include "coucx/core/detail/rma/block_source.hpp"

namespace coucx::detail {

/// What is left of a run while it is being dealt out.
struct pinned_run {
  void assign(const listed_block& block) noexcept {
    if (target.get() != block.target) target = ref(block.target);
    data = const_cast<std::byte*>(block.local.data());
    type = block.local.type();
    size = block.local.size();
    registration = block.local.registration();
    offset = block.offset;
  }

  [[nodiscard]] bool is_followed_by(const listed_block& block) const noexcept {
    return offset + size == block.offset && data + size == block.local.data() &&
           target.get() == block.target && registration == block.local.registration() &&
           type == block.local.type();
  }

  [[nodiscard]] mutable_buffer front(std::size_t most) const noexcept {
    return {data, std::min(size, most), type, registration};
  }
  void skip(std::size_t count) noexcept {
    data += count;
    size -= count;
    offset += count;
  }
  /// Splits off up to `most` bytes.
  [[nodiscard]] block_run take(std::size_t most) noexcept {
    block_run taken{front(most), target, offset};
    skip(taken.size());
    return taken;
  }

  std::byte* data = nullptr;
  memory_type type = memory_type::host;
  std::size_t size = 0;
  const region* registration = nullptr;
  std::uint64_t offset = 0;
  ref<remote_region> target;
};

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

  /// Steps to the next run, which may be empty. False at the end, and at a bad block.
  [[nodiscard]] bool next_run() {
    constexpr int most_joined = 1024;  // So that a call takes a bounded time.
    current_ = 1 - current_;
    pinned_run& run = runs_[current_];
    pinned_run& ahead = runs_[1 - current_];
    ahead.size = 0;
    listed_block block;
    for (int joined = 0; joined < most_joined; ++joined) {
      if (!next_block(block)) return fault_.ok() && run.size != 0;
      --budget_left;
      block.local = identified(block.local);
      if (run.size == 0) {
        run.assign(block);
      } else if (run.is_followed_by(block)) {
        run.size += block.local.size();
      } else if (block.local.size() != 0) {
        ahead.assign(block);
        break;
      }
    }
    return true;
  }

  /// Takes the place of the present run, which must be empty.
  void redo(const block_run& again) noexcept {
    runs_[current_].assign({again, again.target.get(), again.offset});
  }
  [[nodiscard]] pinned_run& run() noexcept { return runs_[current_]; }

  /// Has the processor find the pages of the next run while this one is being copied.
  void prefetch_mapped() const noexcept {
    const pinned_run& ahead = runs_[1 - current_];
    if (ahead.size == 0 || !ahead.target->mapping) return;
    __builtin_prefetch(ahead.data);
    __builtin_prefetch(ahead.target->mapping->data() + ahead.offset);
  }

  [[nodiscard]] status fault() const noexcept { return fault_; }
  /// How many good blocks it has read.
  [[nodiscard]] std::size_t count() const noexcept { return count_; }

 private:
  const peer_link& link_;
  block_source& blocks_;
  const access_request::type kind_;
  std::array<pinned_run, 2>
      runs_;  // The present one and the next. They swap roles, since copying them is slow.
  std::size_t current_ = 0;
  std::size_t count_ = 0;
  status fault_;
  bool is_at_end_ = false;
};

}  // namespace coucx::detail
