#pragma once

#include "coucx/core/detail/rma/access_request.hpp"
#include "coucx/core/detail/rma/remote_region.hpp"

namespace coucx::detail {

// The requester's side of the served path, for an access that fits one message.

/// Sends it, if it can go now and from a copy. `call` then ends when the answer comes.
[[nodiscard]] bool try_post_served(remote_region& target, const access_request& what, const_buffer from,
                                   served_call& call);
/// Performs it otherwise.
task<status> access_served(remote_region& target, access_request what, const_buffer from, mutable_buffer into,
                           std::uint64_t& old_value);
/// Ends once the peer has served every access that was sent before.
task<status> await_served(peer_link& link, served_calls& calls);

}  // namespace coucx::detail
