#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <span>
#include <utility>

#include "coucx/base/buffer.hpp"

namespace coucx::detail {

/// A bounded per-thread cache of freed blocks in power-of-two sizes. Coroutine frames and message
/// storage come from here, so that steady traffic never reaches the heap. Under AddressSanitizer
/// it caches nothing, so that a use after free is still caught.
struct recycler {
  static constexpr unsigned max_class = 26;  // 64 MiB
  static constexpr std::size_t capacity = std::size_t{80} << 20;

  /// A block is a little longer than its power of two, since payloads are often one of those and a header.
  static constexpr unsigned class_of(std::size_t size) {
    return size <= 64 ? 6U : static_cast<unsigned>(std::bit_width(size - 1 - (size >> 10)));
  }

  static void* allocate(std::size_t size);
  static void deallocate(void* block, std::size_t size) noexcept;
  static void* allocate_fresh(std::size_t size);
  static void make_room_or_free(void* block, std::size_t size) noexcept;
  /// Empties this thread's cache.
  static void free_all() noexcept;

  std::array<void*, 65> heads{};
  std::size_t room = 0;  // Stays zero until the thread's clean-up is registered.
};

inline constinit thread_local recycler this_recycler;

[[gnu::always_inline]] inline void* recycler::allocate(std::size_t size) {
  const unsigned index = class_of(size);
  void* block = this_recycler.heads[index];
  if (block == nullptr) [[unlikely]]
    return allocate_fresh(size);
  this_recycler.heads[index] = *static_cast<void**>(block);
  this_recycler.room += std::size_t{1} << index;
  return block;
}

[[gnu::always_inline]] inline void recycler::deallocate(void* block, std::size_t size) noexcept {
  const unsigned index = class_of(size);
  const std::size_t rounded = std::size_t{1} << index;
  if (rounded > this_recycler.room) [[unlikely]] {
    make_room_or_free(block, size);
    return;
  }
  this_recycler.room -= rounded;
  *static_cast<void**>(block) = std::exchange(this_recycler.heads[index], block);
}

/// Makes a class, or a promise's coroutine frame, allocate from the recycler.
struct recycled {
  [[gnu::always_inline]] static void* operator new(std::size_t size) { return recycler::allocate(size); }
  [[gnu::always_inline]] static void operator delete(void* block, std::size_t size) noexcept {
    recycler::deallocate(block, size);
  }
};

/// Makes a standard container allocate from the recycler.
template <class T>
struct recycling_allocator {
  using value_type = T;

  [[nodiscard]] static T* allocate(std::size_t count) {
    return static_cast<T*>(recycler::allocate(count * sizeof(T)));
  }
  static void deallocate(T* block, std::size_t count) noexcept {
    recycler::deallocate(block, count * sizeof(T));
  }
  bool operator==(const recycling_allocator&) const = default;
};

/// Uninitialised bytes from the recycler.
class block {
 public:
  block() = default;
  explicit block(std::size_t size) : bytes_(static_cast<std::byte*>(recycler::allocate(size)), size) {}
  /// A copy of `bytes`, which are host memory.
  explicit block(const_buffer bytes) : block(bytes.size()) { copy_host(data(), bytes.data(), bytes.size()); }
  block(block&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  block& operator=(block other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~block() {
    if (data() != nullptr) recycler::deallocate(data(), size());
  }

  [[nodiscard]] std::byte* data() const noexcept { return bytes_.data(); }
  [[nodiscard]] std::size_t size() const noexcept { return bytes_.size(); }
  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

}  // namespace coucx::detail
