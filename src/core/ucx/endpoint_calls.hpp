#pragma once

#include <ucp/api/ucp.h>

#include <array>

namespace coucx::detail {

/// CMA copies 512 KiB in each poll, and cannot be stopped. This is enough for 32 GiB, however slow the host
/// is.
inline constexpr std::size_t polls_for_queued_copies = 1 << 16;

/// The first cache line of `endpoint`, which has the addresses of its lanes. UCX has no call that gives them.
[[nodiscard]] std::array<void*, 8> head_of(ucp_ep_h endpoint) noexcept;

/// Closes `endpoint` without waiting for its peer, and gives what UCX returns.
[[nodiscard]] ucs_status_ptr_t close_by_force(ucp_ep_h endpoint, bool may_be_wiring_cards) noexcept;

/// Drops the stream data that UCX holds for it.
void discard_stream(ucp_ep_h endpoint) noexcept;

/// Ends every request of an endpoint without failure handling, which UCX offers no call for. The endpoint
/// must then be left open, and its worker must carry no more traffic. It does nothing unless
/// ucx::aborts_on_unfinished_rendezvous().
void purge_requests(ucp_ep_h endpoint) noexcept;

}  // namespace coucx::detail
