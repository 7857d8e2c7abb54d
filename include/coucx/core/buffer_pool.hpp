#pragma once

#include <array>
#include <bit>
#include <optional>
#include <vector>

#include "coucx/base/detail/ref.hpp"
#include "coucx/core/local_memory.hpp"
#include "coucx/coro/operation.hpp"

namespace coucx {

/// Settings of a buffer_pool.
/// @ingroup memory
struct pool_options {
  /// The most memory that the pool holds.
  std::size_t limit = std::size_t{1} << 30;
  /// The largest size class. A larger buffer gets memory of its own, which is freed with it.
  std::size_t cutoff = std::size_t{64} << 20;
  /// How much the pool grows at a time.
  std::size_t chunk_size = std::size_t{4} << 20;
  /// The alignment of every buffer, and the smallest size class: a power of two up to 4,096.
  std::size_t alignment = 64;
  /// Where the memory lives.
  memory_type type = memory_type::host;
};

/// A snapshot of a buffer_pool.
/// @ingroup memory
struct pool_stats {
  std::size_t reserved_bytes = 0;   ///< Memory held, whether in use or not.
  std::size_t used_bytes = 0;       ///< The capacity of the buffers that are out.
  std::size_t used_buffers = 0;     ///< Buffers that are out.
  std::size_t peak_used_bytes = 0;  ///< The highest used_bytes so far.
  std::size_t acquisitions = 0;     ///< Buffers handed out so far.
};

namespace detail {

class pool_state;

/// One registration, cut into equal slots. Free slots are listed outside it, as it may be on a device.
struct pool_chunk : list_hook<pool_chunk>, list_hook<pool_state> {
  pool_state* pool = nullptr;
  local_memory memory;
  std::size_t slot_size = 0;
  std::vector<std::uint32_t> free_slots;
};

void give_back(pool_chunk& chunk, const std::byte* slot) noexcept;

}  // namespace detail

/// A buffer from a buffer_pool, to which it returns when destroyed. It may outlive the pool object, but
/// stays on the pool's thread. It converts to a buffer view that carries its registration.
/// @ingroup memory
class pooled_buffer {
 public:
  /// No memory.
  pooled_buffer() = default;
  /// Leaves `other` empty.
  pooled_buffer(pooled_buffer&& other) noexcept
      : chunk_(std::exchange(other.chunk_, nullptr)), view_(std::exchange(other.view_, {})) {}
  /// Returns the memory held so far.
  pooled_buffer& operator=(pooled_buffer other) noexcept {
    std::swap(chunk_, other.chunk_);
    std::swap(view_, other.view_);
    return *this;
  }
  ~pooled_buffer() {
    if (chunk_ != nullptr) detail::give_back(*chunk_, data());
  }

  /// The first byte. The contents are whatever the last user left.
  [[nodiscard]] std::byte* data() const noexcept { return view_.data(); }
  /// The length in bytes.
  [[nodiscard]] std::size_t size() const noexcept { return view_.size(); }
  /// The size of its class.
  [[nodiscard]] std::size_t capacity() const noexcept { return chunk_ != nullptr ? chunk_->slot_size : 0; }
  /// Changes size(). Throws errc::out_of_bounds above capacity().
  void resize(std::size_t size) {
    view_ = mutable_buffer(data(), capacity(), view_.type(), view_.registration()).slice(0, size);
  }

  /// The memory as a span.
  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return {data(), size()}; }
  /// The memory with its registration.
  [[nodiscard]] mutable_buffer buffer() const noexcept { return view_; }
  /// Same as buffer().
  operator mutable_buffer() const noexcept { return view_; }
  /// Same as buffer(), read-only.
  operator const_buffer() const noexcept { return view_; }

 private:
  friend class detail::pool_state;
  pooled_buffer(detail::pool_chunk& chunk, mutable_buffer view) noexcept : chunk_(&chunk), view_(view) {}

  detail::pool_chunk* chunk_ = nullptr;
  mutable_buffer view_;
};

namespace detail {

class acquire_buffer_op;

class pool_state final : public counted {
 public:
  pool_state(const context& ucx, const pool_options& chosen);
  ~pool_state() override;

  /// Gives nothing at the limit. Throws if memory runs out.
  std::optional<pooled_buffer> take(std::size_t size);
  void give_back(pool_chunk& chunk, const std::byte* slot) noexcept;
  void serve_waiters() noexcept;
  void drop_handle() noexcept;
  [[nodiscard]] std::size_t slot_size_for(std::size_t size) const noexcept;

  const pool_options options;
  pool_stats stats;
  waiter_list<acquire_buffer_op> waiters;

 private:
  [[nodiscard]] bool has_class(std::size_t slot_size) const noexcept {
    return slot_size <= options.cutoff && std::has_single_bit(slot_size);
  }
  pool_chunk* grow(std::size_t slot_size);
  void free_chunk(pool_chunk& chunk) noexcept;

  context ucx_;
  std::array<list<pool_chunk, pool_chunk>, 65> with_room_;  // By size class.
  list<pool_chunk, pool_state> unused_;
};

class acquire_buffer_op final : public basic_op<acquire_buffer_op, pooled_buffer> {
 public:
  acquire_buffer_op(pool_state* pool, std::size_t size) : pool_(pool), size_(size) {}
  acquire_buffer_op(acquire_buffer_op&&) = default;
  ~acquire_buffer_op() override {
    if (linked() && pending()) cancel();
  }

  void begin() noexcept;
  /// Tells whether the operation is over.
  bool attempt() noexcept;
  void cancel() noexcept override;
  pooled_buffer value() noexcept { return std::move(buffer_); }
  [[nodiscard]] static constexpr std::ptrdiff_t weight() noexcept { return 4; }
  [[nodiscard]] std::string_view name() const noexcept override { return "buffer_pool::acquire"; }

 private:
  pool_state* pool_;
  std::size_t size_;
  pooled_buffer buffer_;
};

}  // namespace detail

/// Registered memory in power-of-two size classes, for use on one thread.
///
/// A request takes the smallest class that fits, in constant time. At the limit, wholly unused chunks
/// of other classes are freed first. Destroying the pool cancels those who wait.
/// @ingroup memory
class buffer_pool {
 public:
  /// Allocates nothing yet. Throws errc::invalid_argument for unusable options.
  explicit buffer_pool(const context& ucx, const pool_options& options = {});

  /// Gives a pooled_buffer of `size` bytes. At the limit it waits, in order, for others to come back.
  /// Fails with errc::message_too_large if it could never fit. Cancelling it is harmless.
  [[nodiscard]] auto acquire(std::size_t size) noexcept {
    return detail::acquire_buffer_op(state_.get(), size);
  }

  /// Gives nothing where acquire() would wait.
  [[nodiscard]] std::optional<pooled_buffer> try_acquire(std::size_t size);

  /// Current usage.
  [[nodiscard]] pool_stats stats() const;

  /// Throws coucx::error, with their number and size, if any buffers are still out.
  void check_leaks() const;

 private:
  [[nodiscard]] detail::pool_state& state() const;

  detail::handle_ref<detail::pool_state> state_;
};

}  // namespace coucx
