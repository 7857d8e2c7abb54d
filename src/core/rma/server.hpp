#pragma once

#include "coucx/core/detail/rma/access_request.hpp"
#include "coucx/core/detail/wire/peer_link.hpp"

namespace coucx::detail {

// The target's side of the served path. Each request is checked, performed and answered inside UCX's handler,
// except that the bytes of a list follow as a flow.

void serve(peer_link& link, const put_frame& put, const_buffer bytes) noexcept;
void serve(peer_link& link, const get_frame& get) noexcept;
void serve(peer_link& link, const atomic_frame& atomic) noexcept;
void serve(peer_link& link, const ping_frame& ping) noexcept;
void serve(peer_link& link, const list_frame& asked, const_buffer entries) noexcept;

/// Checks `what` against `target`, which is null if it has been released, and gives the bytes that it
/// touches.
[[nodiscard]] status locate(const access_request& what, const extent* target, mutable_buffer& bytes) noexcept;

}  // namespace coucx::detail
