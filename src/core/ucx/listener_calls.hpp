#pragma once

#include <functional>

#include "coucx/core/detail/ucx/handles.hpp"
#include "coucx/io/socket.hpp"

namespace coucx::detail {

[[nodiscard]] socket_address address_of(ucp_listener_h listener);

/// Destroys `listener`, and hangs up on the clients whose requests it had yet to read. UCX would leave their
/// sockets pointing at it, and crash when a request came. `is_accepted` tells the others by their addresses.
void destroy_listener(listener_handle listener,
                      const std::function<bool(const socket_address&)>& is_accepted);

}  // namespace coucx::detail
