#pragma once

#include <string>
#include <vector>

#include "coucx/core/detail/ucx/settings.hpp"

namespace coucx::detail {

/// `count` sizes, from `least` on.
struct size_range {
  std::size_t least = 0;
  std::size_t count = 0;

  [[nodiscard]] bool has(std::size_t size) const noexcept { return size - least < count; }
};

/// What the transports of an endpoint mean for its traffic.
struct path {
  /// `transports` are named as "tcp/eth0".
  [[nodiscard]] static path of(std::vector<std::string> transports, const transport_settings& settings,
                               bool frames_tags = false);

  std::vector<std::string> transports;
  bool same_host = false;
  bool rdma = false;
  bool one_sided = false;  // Whether the card does puts and gets. UCX would otherwise emulate them.
  bool cuda_ipc = false;   // Whether it can do those between CUDA devices.
  bool tcp = false;        // Whether any lane uses it.
  /// The sizes of plain memory that we have UCX copy into a segment.
  size_range copied_messages{};
  size_range copied_streams{};
  std::size_t stream_as_is = SIZE_MAX;  // The most stream data that needs no preparing.
  std::size_t segment_payload = default_segment_payload;
  std::size_t piece_size = default_segment_payload;  // The same for what the receiver never keeps.
  /// The most stream data that one call may send. UCX does not return while the peer keeps up.
  std::size_t stream_part = 2 << 20;
};

}  // namespace coucx::detail
