#pragma once

#include <cstddef>
#include <cstdint>

#include "coucx/io/clock.hpp"

namespace coucx {

/// Families of operations, combined with `|`.
/// @ingroup handles
enum class feature : std::uint8_t {
  tag = 1,      ///< Tagged messages.
  stream = 2,   ///< Byte streams.
  am = 4,       ///< Active messages, channels and RPC.
  rma = 8,      ///< Put and get.
  atomic = 16,  ///< Remote atomics.
  all = 31,     ///< Everything.
};

/// The union of two sets of features.
/// @ingroup handles
[[nodiscard]] constexpr feature operator|(feature left, feature right) noexcept {
  return static_cast<feature>(static_cast<unsigned>(left) | static_cast<unsigned>(right));
}

/// Settings of a context.
/// @ingroup handles
struct context_options {
  /// Using anything else, here or against this process, fails with errc::feature_disabled.
  feature features = feature::all;
  /// Whether workers on several threads may use the context.
  bool shared_between_threads = true;
  /// For jobs whose processes die together: UCX's own settings, and no handling of peer failure.
  bool shared_fate = false;
  /// The most memory that one peer's unread messages may take; at least 4 MiB.
  std::size_t receive_limit = std::size_t{64} << 20;
  /// The largest message for which coucx allocates the receive buffer.
  std::size_t max_message_size = std::size_t{1} << 30;
  /// How long a cancelled transfer may go on before its endpoint is aborted.
  duration cancel_grace = std::chrono::milliseconds(200);
};

}  // namespace coucx
