#pragma once

// perftest's few calls to CUDA. Without the toolkit they throw.

#include <coucx/coucx.hpp>

namespace perftest::gpu {

/// Gives this thread a current CUDA context, which UCX needs from the start.
void start();
/// These two return once the bytes are there.
void copy(coucx::mutable_buffer to, coucx::const_buffer from);
void clear(coucx::mutable_buffer bytes);

}  // namespace perftest::gpu
