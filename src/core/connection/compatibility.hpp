#pragma once

#include "coucx/core/address.hpp"

namespace coucx::detail {

/// Throws errc::incompatible, naming the difference, unless a worker like `local` can talk to `peer`.
/// `shared_memory` tells whether they may use that.
void check_compatible(const worker_profile& local, const address& peer, bool shared_memory);

/// If `failure` says that UCX found no way to a peer that runs another version of it, throws
/// errc::incompatible and names both.
void explain_unreachable(const worker_profile& local, const worker_profile& peer, const error& failure);

}  // namespace coucx::detail
