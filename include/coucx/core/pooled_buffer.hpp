#pragma once

#include <span>
#include <utility>

#include "coucx/base/buffer.hpp"

namespace coucx {

namespace detail {
class pool_state;
struct pool_chunk;
void give_back(pool_chunk& chunk, const std::byte* slot) noexcept;
void write_off(pool_chunk& chunk) noexcept;
[[nodiscard]] std::size_t slot_size_of(const pool_chunk& chunk) noexcept;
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
  [[nodiscard]] std::size_t capacity() const noexcept {
    return chunk_ != nullptr ? detail::slot_size_of(*chunk_) : 0;
  }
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

  /// @cond
  /// Gives the pool its share of the limit back, but leaves these bytes as they are for good.
  void write_off() noexcept {
    view_ = {};
    detail::write_off(*std::exchange(chunk_, nullptr));
  }
  /// @endcond

 private:
  friend class detail::pool_state;
  pooled_buffer(detail::pool_chunk& chunk, mutable_buffer view) noexcept : chunk_(&chunk), view_(view) {}

  detail::pool_chunk* chunk_ = nullptr;
  mutable_buffer view_;
};

}  // namespace coucx
