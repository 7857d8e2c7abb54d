#pragma once

#include "coucx/core/detail/rma/access_request.hpp"
#include "coucx/core/detail/rma/remote_region.hpp"

namespace coucx::detail {

/// Whether the region may have been released without our hearing of it.
[[nodiscard]] bool is_in_doubt(const remote_region& target) noexcept;
task<status> settle_doubt(remote_region& target);

/// Performs an access through UCX's own RMA. One that `has_had_its_turn` waits for no fence and no doubt.
task<status> access_natively(ref<remote_region> target, access_request what, const_buffer from,
                             mutable_buffer into, std::uint64_t& old_value, bool has_had_its_turn = false);

}  // namespace coucx::detail
