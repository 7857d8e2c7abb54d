#pragma once

#include "coucx/core/detail/rma/access_request.hpp"
#include "coucx/core/detail/rma/remote_region.hpp"

namespace coucx::detail {

/// Performs an access through UCX's own RMA.
task<status> access_natively(ref<remote_region> target, access_request what, const_buffer from,
                             mutable_buffer into, std::uint64_t& old_value);

}  // namespace coucx::detail
