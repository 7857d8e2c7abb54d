#pragma once

#include <vector>

#include "coucx/core/detail/rma/remote_region.hpp"

namespace coucx::detail {

/// Local bytes, and the place in a region that they go to or come from: adjacent blocks, or part of one.
struct block_run : mutable_buffer {
  ref<remote_region> target;
  std::uint64_t offset = 0;
};

using block_runs = std::vector<block_run, recycling_allocator<block_run>>;

}  // namespace coucx::detail
