#pragma once

#include <cstddef>
#include <cstdint>

namespace coucx::detail {

inline constexpr std::size_t least_receive_limit = std::size_t{4} << 20;

/// Messages of this size and above go by rendezvous. It lies within one TCP segment, because a
/// half-received eager message of several segments can be neither completed nor cancelled.
inline constexpr std::size_t rendezvous_threshold = std::size_t{60} << 10;

/// The largest payload that fits one segment together with our headers.
inline constexpr std::size_t tcp_segment_payload = rendezvous_threshold - 256;
inline constexpr std::size_t default_segment_payload = 8128;

/// How many of a shared-memory queue's buffers may hold unread messages, and how many more one poll can fill.
inline constexpr std::ptrdiff_t most_kept_in_shm = 16;
inline constexpr std::ptrdiff_t most_in_one_poll = 16;

/// UCX lets a card read a message in place from a few hundred bytes on, and crashes if it cannot register
/// them, as with read-only memory. So between these two sizes we have it copy plain memory, and above them we
/// register it first.
inline constexpr std::size_t always_copied = 256;
inline constexpr std::size_t card_copy_limit = 8 << 10;

/// UCX sends TCP segments as large as it could receive itself, so both ends need the same. This is the most
/// that a peer with UCX's defaults can receive.
inline constexpr std::uint32_t plain_tcp_segment = 64 << 10;
/// Half a MiB and its headers. Larger segments fall out of the cache.
inline constexpr std::uint32_t wide_tcp_segment = 516 << 10;

inline constexpr std::size_t wide_segment_payload = 512 << 10;

/// Where the CPU sends a rendezvous, UCX does not return for as long as the receiver keeps up. Above this
/// size, we therefore move the payload ourselves; see `offer`.
inline constexpr std::size_t paced_above = 4 << 20;

/// The transport settings on which two workers must agree. Zero is UCX's default, or for TCP that there is
/// none.
struct transport_settings {
  std::uint32_t fifo_size = 0;
  std::uint32_t fifo_element_size = 0;
  std::uint32_t shm_segment_size = 0;
  std::uint32_t tcp_send_segment = 0;
  std::uint32_t tcp_receive_segment = 0;
  std::uint32_t unified_mode = 0;
  std::uint32_t new_protocols = 0;  // This one may differ; see requester::needs_plain_room_for().
};

}  // namespace coucx::detail
