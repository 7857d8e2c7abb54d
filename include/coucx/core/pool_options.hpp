#pragma once

#include <cstddef>

#include "coucx/base/buffer.hpp"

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

}  // namespace coucx
