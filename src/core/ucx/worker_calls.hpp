#pragma once

#include <ucp/api/ucp.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace coucx::detail {

/// Drops the tagged messages that no receive has taken, which UCX would report as a leak.
void discard_unmatched_tags(ucp_worker_h worker) noexcept;

/// For a worker whose shared-memory queue has failed to get a buffer. UCX crashes destroying it, unless it
/// has since received a message that needed one. This frees what it can, sends such a message, and tells
/// whether that worked.
[[nodiscard]] bool restock(ucp_worker_h worker) noexcept;

/// `flags` are UCX's, such as UCP_WORKER_ADDRESS_FLAG_NET_ONLY.
[[nodiscard]] std::vector<std::byte> address_of(ucp_worker_h worker, std::uint32_t flags = 0);

}  // namespace coucx::detail
