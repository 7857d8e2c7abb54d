#include <stdexcept>

#include "gpu.hpp"

namespace perftest::gpu {

void start() { throw std::runtime_error("--memory cuda: perftest was built without the CUDA toolkit"); }
void copy(coucx::mutable_buffer /*to*/, coucx::const_buffer /*from*/) { start(); }
void clear(coucx::mutable_buffer /*bytes*/) { start(); }

}  // namespace perftest::gpu
