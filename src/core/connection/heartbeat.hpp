#pragma once

#include "coucx/core/detail/connection/connection.hpp"

namespace coucx::detail {

/// Sends an empty frame every few seconds, for as long as nothing else watches the peer of `link`.
///
/// It stands in for UCX's keepalive over RDMA. That is acknowledged by software, and so takes a stopped peer
/// for dead. This is acknowledged by the peer's card, which stops doing so only when the process has gone.
void start_heartbeat(connection& link);

/// Fails `link` unless UCX connects its cards within 30 s. Nothing else would notice a peer that died first.
void limit_wire_up(connection& link);

}  // namespace coucx::detail
