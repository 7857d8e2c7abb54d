#pragma once

// The one credit scheme, which tags, streams, active messages, served RMA and channels share. Each is a
// `flow` at the sender and a `window` at the receiver. A message costs credit, which returns when it has been
// read. All the flows of a connection together stay within its `send_budget`.

#include <cstddef>
#include <cstdint>

#include "coucx/core/detail/ucx/settings.hpp"

namespace coucx::detail {

/// A message of up to this size travels inside a shared-memory queue's element.
inline constexpr std::size_t short_message = 400;

/// What a sender may assume before it has heard from the receiver.
inline constexpr std::int64_t initial_window = 128 << 10;
inline constexpr std::int64_t unlimited_credit = std::int64_t{1} << 61;

inline constexpr std::int64_t segment_cost = 9216;

/// An upper bound on the memory that an unread message takes at the receiver. A short one is copied
/// into a small block. A longer one holds whole transport segments. One that goes by rendezvous holds
/// a single segment, with its announcement.
[[nodiscard]] constexpr std::int64_t message_cost(
    std::size_t size, std::size_t header = 0,
    const std::size_t& eager_below = rendezvous_threshold) noexcept {
  if (size + header <= short_message) [[likely]]
    return 1024;
  return segment_cost + static_cast<std::int64_t>((2 * header) + (size < eager_below ? 2 * size : 0));
}

/// The longest eager message that `credit` pays for, if it pays for any.
[[nodiscard]] constexpr std::size_t size_paid_by(std::int64_t credit) noexcept {
  return credit >= message_cost(short_message + 1) ? static_cast<std::size_t>(credit - segment_cost) / 2
                                                   : short_message;
}

}  // namespace coucx::detail
