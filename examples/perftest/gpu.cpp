#include "gpu.hpp"

#include <cuda_runtime_api.h>

#include <stdexcept>

namespace perftest::gpu {
namespace {

void finish(cudaError_t code) {
  if (code == cudaSuccess) code = cudaDeviceSynchronize();
  if (code != cudaSuccess)
    throw std::runtime_error(std::string("--memory cuda: ") + cudaGetErrorString(code));
}

}  // namespace

void start() { finish(cudaFree(nullptr)); }

void copy(coucx::mutable_buffer to, coucx::const_buffer from) {
  finish(cudaMemcpy(to.data(), from.data(), from.size(), cudaMemcpyDefault));
}

void clear(coucx::mutable_buffer bytes) { finish(cudaMemset(bytes.data(), 0, bytes.size())); }

}  // namespace perftest::gpu
