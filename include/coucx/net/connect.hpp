#pragma once

#include <string>

#include "coucx/core/endpoint.hpp"

namespace coucx {

/// Settings of one side of a connection.
/// @ingroup connections
struct connect_options {
  /// How long the name lookup, the TCP connection and the handshake may take together.
  duration handshake_timeout = std::chrono::seconds(10);
  /// A peer whose host stops answering is reported as lost within this time; at least 3 s.
  duration host_timeout = std::chrono::seconds(10);
};

/// Connects to an acceptor. This is the safe and fast default: it takes the first of shared memory, RDMA and
/// TCP that works between the two, and a peer's death or stall harms no other connection.
///
/// `host` is a name or an IPv4 or IPv6 address. A closed port or a refusal fails with a code equal to
/// `std::errc::connection_refused`. Cancelling it is harmless.
/// @ingroup connections
task<endpoint> connect(event_loop& loop, const context& ucx, std::string host, std::uint16_t port,
                       connect_options options = {});

/// Connects to an acceptor, on a worker that the caller provides and that may be shared.
/// @ingroup connections
task<endpoint> connect(worker& local, std::string host, std::uint16_t port, connect_options options = {});

}  // namespace coucx
