#pragma once

#include <cstdint>

#include "coucx/core/detail/memory/process_id.hpp"

namespace coucx::detail {

/// Lets a peer find out whether it can share memory with us.
///
/// UCX opens the other side's queues through `/proc/PID/fd`, and wakes it through an abstract socket. It
/// checks little of that, and peers that cannot do it connect and then fail or hang.
struct host_proof {
  /// `fd` is any descriptor that stays open until the peer has checked.
  [[nodiscard]] static host_proof of(int fd);
  /// Whether we are in the same place, and can see that descriptor. `any_fd` is one of ours.
  [[nodiscard]] bool holds(int any_fd) const;

  process_id process;
  std::uint32_t user = 0;
  std::uint32_t fd = 0;
  std::uint64_t inode = 0;
  std::uint64_t network_namespace = 0;
  std::uint64_t ipc_namespace = 0;
};

}  // namespace coucx::detail
