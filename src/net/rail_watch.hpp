#pragma once

#include <string>
#include <vector>

#include "coucx/core/detail/connection/connection.hpp"
#include "io/ip_endpoint.hpp"
#include "io/tcp_socket.hpp"

namespace coucx::detail {

// UCX's TCP transport takes minutes to notice that a link has gone. The bootstrap socket notices for its own
// interface. For each other one that a connection uses, its rails, the handshake adds an idle socket that
// does. If a firewall keeps one from connecting, the connection does without.

/// For the server: listens on each rail of `link`, other than `bootstrap_interface`.
[[nodiscard]] std::vector<tcp_socket> listen_on_rails(const connection& link,
                                                      const std::string& bootstrap_interface);
/// Once the client has greeted us, and so has connected to them.
void accept_rails(connection& link, const std::vector<tcp_socket>& listeners, duration host_timeout);

/// For the client.
task<> connect_rails(connection& link, std::vector<ip_endpoint> rails, duration host_timeout);

}  // namespace coucx::detail
