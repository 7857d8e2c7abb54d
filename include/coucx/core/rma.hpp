#pragma once

#include <concepts>
#include <cstdint>

namespace coucx {

/// What peers may do to a region. Atomics need read_write.
/// @ingroup memory
enum class access : std::uint8_t {
  none = 0,        ///< Nothing: the registration only speeds up local transfers.
  read = 1,        ///< get
  write = 2,       ///< put
  read_write = 3,  ///< get, put and atomics
};

/// How puts and gets reach a region.
/// @ingroup memory
enum class rma_path : std::uint8_t {
  mapped,  ///< Allocated memory on this host: the CPU copies.
  served,  ///< The owner's loop checks and performs each access, so it must be running.
  native,  ///< UCX's own RMA: RDMA hardware, shared fate, or a plain UCP peer.
};

/// A 32-bit or 64-bit integer.
/// @ingroup operations
template <class T>
concept atomic_operand = std::integral<T> && (sizeof(T) == 4 || sizeof(T) == 8);

}  // namespace coucx
