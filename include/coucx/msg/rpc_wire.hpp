#pragma once

#include <cstdint>

#include "coucx/msg/channel.hpp"

namespace coucx {

/// Names a remote procedure.
/// @ingroup messaging
using method_id = std::uint32_t;

/// Settings of RPC on one connection. Both sides must name the same channels.
/// @ingroup messaging
struct rpc_options {
  /// RPC takes this channel and the next. The second carries cancellations, which must get through even
  /// when the server has stopped reading calls. For calls in both directions, use two different pairs.
  channel_id channel = max_channel_id - 1;
  /// The most handlers that run at once for one connection. Further calls wait in the channel.
  std::size_t max_concurrent = 128;
};

}  // namespace coucx
