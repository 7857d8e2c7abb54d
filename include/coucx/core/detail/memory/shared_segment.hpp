#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "coucx/core/detail/memory/process_id.hpp"
#include "coucx/io/detail/descriptor.hpp"

namespace coucx::detail {

/// How another process on this host finds a segment. The inode guards against a reused descriptor.
struct segment_name {
  process_id process;
  std::uint64_t fd = 0;
  std::uint64_t inode = 0;  // Zero if there is no segment.
  std::uint64_t size = 0;
  std::uint64_t key = 0;
};

/// Memory that processes on one host can map. A page before the data holds the key, which the owner
/// clears to revoke the segment; that lets a peer detect a released region with one load.
///
/// It is a sealed memfd, not UCX's allocation: it takes no room in /dev/shm, nobody can shrink it
/// under a reader, and a stale name cannot reach other memory.
class shared_segment {
 public:
  shared_segment() = default;
  shared_segment(shared_segment&& other) noexcept { swap(other); }
  shared_segment& operator=(shared_segment other) noexcept {
    swap(other);
    return *this;
  }
  ~shared_segment();

  /// The data starts zeroed, at a page boundary.
  [[nodiscard]] static shared_segment create(std::size_t size, std::uint64_t key);
  /// Gives an empty segment if `name` cannot be mapped from here.
  [[nodiscard]] static shared_segment attach(const segment_name& name, bool writable) noexcept;

  explicit operator bool() const noexcept { return base_ != nullptr; }
  [[nodiscard]] std::byte* data() const noexcept { return base_ + header_size; }
  [[nodiscard]] const segment_name& name() const noexcept { return name_; }

  [[nodiscard]] bool live() const noexcept { return header().load(std::memory_order_acquire) == name_.key; }
  /// Does nothing except in the owner.
  void revoke() noexcept;
  /// Leaves the data to those who still map it when the owner goes.
  void keep_pages() const noexcept { keeps_pages_ = true; }

 private:
  static constexpr std::size_t header_size = 64 << 10;  // A multiple of every page size.

  [[nodiscard]] std::atomic_ref<std::uint64_t> header() const noexcept {
    return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(base_));
  }
  void swap(shared_segment& other) noexcept;

  std::byte* base_ = nullptr;
  segment_name name_;
  descriptor file_;  // Only the owner keeps it open.
  fork_mark origin_;
  mutable bool keeps_pages_ = false;
};

}  // namespace coucx::detail
