#pragma once

#include "coucx/core/detail/rma/access_request.hpp"
#include "coucx/core/detail/wire/peer_link.hpp"

namespace coucx::detail {

// The target's side of the served path. Each request is checked, performed and answered inside UCX's handler.

void serve(peer_link& link, const put_frame& put, const_buffer piece) noexcept;
void serve(peer_link& link, const get_frame& get) noexcept;
void serve(peer_link& link, const atomic_frame& atomic) noexcept;
void serve(peer_link& link, const ping_frame& ping) noexcept;

/// Checks the whole of `what` against `target`, and gives the `size` bytes at `position` within it.
[[nodiscard]] status locate(const access_request& what, std::uint64_t position, std::uint64_t size,
                            const extent& target, mutable_buffer& bytes) noexcept;

}  // namespace coucx::detail
