#pragma once

#include "coucx/core/address.hpp"

namespace coucx::detail {

/// Throws errc::incompatible, naming the difference, unless a worker like `local` can talk to `peer`.
void check_compatible(const worker_profile& local, const address& peer);

}  // namespace coucx::detail
