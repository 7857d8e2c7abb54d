#pragma once

#include "coucx/core/detail/ops/tag_recv.hpp"

namespace coucx::detail {

/// Whether a tag receive must be made so that a stalled sender cannot keep hold of its buffers.
[[nodiscard]] bool needs_detachable(const polled_worker& worker,
                                    std::span<const mutable_buffer> pieces) noexcept;
task<status> receive_detachably(tag_query query, std::span<const mutable_buffer> pieces, tag_info& info);

}  // namespace coucx::detail
