#pragma once

#include <ucp/api/ucp.h>

#include <cstddef>

#include "coucx/core/detail/ucx/settings.hpp"

namespace coucx::detail {

/// Counts the messages that we keep in a worker's own buffers. Over shared memory those are in /dev/shm,
/// which is often small, so beyond a few we copy messages to the heap instead.
struct kept_descriptors {
  /// UCX has joined a message of several segments on the heap already.
  [[nodiscard]] bool have_room_for(std::size_t size) const noexcept {
    return count < most || size > default_segment_payload;
  }

  ucp_worker_h worker = nullptr;
  std::ptrdiff_t count = 0;
  std::ptrdiff_t most = PTRDIFF_MAX / 2;
};

}  // namespace coucx::detail
