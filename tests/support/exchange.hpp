#pragma once

#include <span>

#include "site.hpp"

namespace coucx::testing {

/// One side of a fixed exchange in every family and both directions, which ends with a close. Throws
/// std::logic_error if any byte is wrong. `tag` must be the same on both sides, and new to a shared worker.
task<> exchange_everything(site& here, endpoint peer, bool is_server, std::span<const std::size_t> sizes,
                           tag_t tag = 1);

}  // namespace coucx::testing
