#pragma once

#include <ucp/api/ucp.h>

#include <array>

namespace coucx::detail {

/// The first cache line of `endpoint`, which has the addresses of its lanes. UCX has no call that gives them.
[[nodiscard]] std::array<void*, 8> head_of(ucp_ep_h endpoint) noexcept;

/// Closes `endpoint` without waiting for its peer, and gives what UCX returns.
[[nodiscard]] ucs_status_ptr_t close_by_force(ucp_ep_h endpoint, bool may_be_wiring_cards) noexcept;

}  // namespace coucx::detail
