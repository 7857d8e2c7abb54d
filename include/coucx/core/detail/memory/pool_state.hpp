#pragma once

#include <array>
#include <bit>
#include <optional>
#include <vector>

#include "coucx/base/detail/ref.hpp"
#include "coucx/core/local_memory.hpp"
#include "coucx/core/pool_options.hpp"
#include "coucx/core/pooled_buffer.hpp"
#include "coucx/coro/operation.hpp"

namespace coucx::detail {

/// One registration, cut into equal slots. Free slots are listed outside it, as it may be on a device.
struct pool_chunk : list_hook<pool_chunk>, list_hook<pool_state> {
  pool_state* pool = nullptr;
  local_memory memory;
  std::size_t slot_size = 0;
  std::vector<std::uint32_t> free_slots;
  std::size_t written_off = 0;  // Slots that will never be free. They do not count as reserved.
};

class buffer_waiter;

class pool_state final : public counted {
 public:
  pool_state(const context& ucx, const pool_options& chosen);
  ~pool_state() override;

  /// Gives nothing at the limit. Throws if memory runs out.
  std::optional<pooled_buffer> take(std::size_t size);
  void give_back(pool_chunk& chunk, const std::byte* slot) noexcept;
  void write_off(pool_chunk& chunk) noexcept;
  void serve_waiters() noexcept;
  void drop_handle() noexcept;
  [[nodiscard]] std::size_t slot_size_for(std::size_t size) const noexcept;

  const pool_options options;
  pool_stats stats;
  waiter_list<buffer_waiter> waiters;

 private:
  [[nodiscard]] bool has_class(std::size_t slot_size) const noexcept {
    return slot_size >= options.alignment && slot_size <= options.cutoff && std::has_single_bit(slot_size);
  }
  pool_chunk* grow(std::size_t slot_size);
  void free_chunk(pool_chunk& chunk) noexcept;
  /// What follows the end of any buffer.
  void end_use(pool_chunk& chunk) noexcept;

  context ucx_;
  std::array<list<pool_chunk, pool_chunk>, 65> with_room_;  // By size class.
  list<pool_chunk, pool_state> unused_;
};

class buffer_waiter final : public waiter {
 public:
  buffer_waiter(pool_state* pool, std::size_t size) : pool_(pool), size_(size) {}
  ~buffer_waiter() override {
    if (linked() && pending()) cancel();
  }

  void begin() noexcept override;
  /// Tells whether the operation is over.
  bool attempt() noexcept;
  void cancel() noexcept override;
  pooled_buffer value() noexcept { return std::move(buffer_); }
  [[nodiscard]] std::ptrdiff_t weight() const noexcept override { return 4; }
  [[nodiscard]] std::string_view name() const noexcept override { return "buffer_pool::acquire"; }

 private:
  pool_state* pool_;
  std::size_t size_;
  pooled_buffer buffer_;
};

}  // namespace coucx::detail
