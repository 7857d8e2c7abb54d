#pragma once

#include <string>
#include <vector>

#include "coucx/core/detail/ucx/settings.hpp"

namespace coucx::detail {

/// What the transports of an endpoint mean for its traffic.
struct path {
  /// `transports` are named as "tcp/eth0".
  [[nodiscard]] static path of(std::vector<std::string> transports, const transport_settings& settings);

  std::vector<std::string> transports;
  bool same_host = false;
  bool rdma = false;
  bool one_sided = false;  // Whether the card does puts and gets. UCX would otherwise emulate them.
  bool cuda_ipc = false;   // Whether it can do those between CUDA devices.
  bool tcp = false;        // Whether any lane uses it.
  /// UCX would hand the kernel a short frame in five pieces, which costs more than joining them.
  bool copies_short_frames = false;
  std::size_t segment_payload = default_segment_payload;
  std::size_t stream_part = SIZE_MAX;  // The most stream data that one call may send.
};

}  // namespace coucx::detail
