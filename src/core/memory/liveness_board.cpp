#include "coucx/core/detail/memory/liveness_board.hpp"

#include <bit>

namespace coucx::detail {

liveness_board::slot liveness_board::show(std::uint64_t key) {
  const std::lock_guard lock(mutex_);
  if (free_.empty()) {
    free_.reserve(std::bit_ceil(pages_.size() + 1) * std::tuple_size_v<decltype(page::cells)>);
    page& added = pages_.emplace_back();
    for (auto& cell : added.cells) free_.push_back({&added, &cell});
  }
  const slot taken = free_.back();
  free_.pop_back();
  *taken.cell = key;
  return taken;
}

void liveness_board::erase(slot shown) noexcept {
  const std::lock_guard lock(mutex_);
  *shown.cell = 0;
  std::atomic_thread_fence(std::memory_order_seq_cst);  // The owner's later stores must not pass that one.
  free_.push_back(shown);
}

std::vector<std::byte> liveness_board::remote_key(slot shown, const transport_context& ucx) {
  const std::lock_guard lock(mutex_);
  page& home = *shown.home;
  const auto make = [&] { return registration(ucx, {home.cells.data(), sizeof(home.cells)}); };
  return find_or_add(home.registrations, ucx, make).remote_key();
}

}  // namespace coucx::detail
