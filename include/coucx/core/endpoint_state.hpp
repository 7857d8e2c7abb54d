#pragma once

#include <cstddef>
#include <cstdint>

namespace coucx {

/// What an endpoint has done so far. Channel traffic counts by message, not by batch.
/// @ingroup handles
struct endpoint_counters {
  std::uint64_t messages_sent = 0;      ///< Sends, puts and atomics that were started.
  std::uint64_t messages_received = 0;  ///< Receives that completed, and gets that were started.
  std::uint64_t bytes_sent = 0;         ///< The payload of the former.
  std::uint64_t bytes_received = 0;     ///< The payload of the latter.
  std::size_t pending_operations = 0;   ///< Operations that are waiting or in flight now.
};

}  // namespace coucx
