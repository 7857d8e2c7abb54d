#pragma once

#include <ucp/api/ucp.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "coucx/core/detail/ucx/handles.hpp"

namespace coucx::detail {

/// Tells a listener that its client is coucx. It reads "coucx\0\0\1" in memory.
inline constexpr std::uint64_t coucx_client_id = 0x0100'0078'6375'6f63;

[[nodiscard]] worker_handle create_worker(ucp_context_h context);

/// Drops the tagged messages that no receive has taken, which UCX would report as a leak.
void discard_unmatched_tags(ucp_worker_h worker) noexcept;

/// Whether a probed tag's payload is still with its sender. Empty for a version whose layout we do not know.
[[nodiscard]] std::optional<bool> is_rendezvous(ucp_tag_message_h message) noexcept;

/// For a worker whose shared-memory queue has failed to get a buffer. UCX crashes destroying it, unless it
/// has since received a message that needed one. This frees what it can, sends such a message, and tells
/// whether that worked.
[[nodiscard]] bool restock(ucp_worker_h worker) noexcept;

/// `flags` are UCX's, such as UCP_WORKER_ADDRESS_FLAG_NET_ONLY.
[[nodiscard]] std::vector<std::byte> address_of(ucp_worker_h worker, std::uint32_t flags = 0);

}  // namespace coucx::detail
