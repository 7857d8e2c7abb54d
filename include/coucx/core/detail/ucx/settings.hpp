#pragma once

#include <cstddef>
#include <cstdint>

#include "coucx/core/config.hpp"

namespace coucx::detail {

/// Messages of this size and above go by rendezvous. It lies within one TCP segment, because a
/// half-received eager message of several segments can be neither completed nor cancelled.
inline constexpr std::size_t rendezvous_threshold = std::size_t{60} << 10;

/// The largest payload that fits one segment together with our headers.
inline constexpr std::size_t tcp_segment_payload = rendezvous_threshold - 256;
inline constexpr std::size_t default_segment_payload = 8128;

/// A worker's TCP segments. UCX sends what it could receive itself, so both ends need the same.
enum class tcp_segments : std::uint8_t {
  as_configured,
  plain,  // The most that a peer with UCX's defaults can receive.
  wide,   // Only between own workers, by agreement in the handshake.
};

inline constexpr std::uint32_t plain_tcp_segment = 64 << 10;
/// Half a MiB and its headers. Larger segments fall out of the cache.
inline constexpr std::uint32_t wide_tcp_segment = 516 << 10;

/// The transport settings on which two workers must agree. Zero is UCX's default.
struct transport_settings {
  std::uint32_t fifo_size = 0;
  std::uint32_t fifo_element_size = 0;
  std::uint32_t shm_segment_size = 0;
  std::uint32_t tcp_send_segment = 0;
  std::uint32_t tcp_receive_segment = 0;
};

/// Applies our defaults wherever the user has chosen nothing. Gives the widest segments that this allows.
[[nodiscard]] tcp_segments apply_tuned_defaults(config& settings);

/// The size from which we register a transfer's memory ourselves. With UCX's registration cache, an aborted
/// rendezvous ends only when every other transfer of the same memory has, and then writes to its worker,
/// which may be gone. UCX exempts memory that comes with a registration.
[[nodiscard]] std::size_t least_self_registered(const config& tuned);

/// What a worker is for, as far as its settings depend on that.
struct worker_purpose {
  bool one_peer = false;
  bool handshaken = false;  // Its one endpoint comes from the handshake.
  tcp_segments segments = tcp_segments::plain;
};

/// `ucp_worker_create`, with the settings that differ between workers.
[[nodiscard]] ucs_status_t create_worker(ucp_context_h context, const ucp_worker_params_t& params,
                                         worker_purpose purpose, ucp_worker_h& made);

[[nodiscard]] transport_settings transport_settings_of(const config& settings);
[[nodiscard]] transport_settings with_segments(transport_settings configured, tcp_segments segments) noexcept;

}  // namespace coucx::detail
