#pragma once

#include "coucx/base/buffer.hpp"
#include "coucx/core/detail/ucx/handles.hpp"

namespace coucx::detail {

/// Copies to and from device memory by sending it from a worker to itself, so that we need no GPU library.
class device_copier {
 public:
  explicit device_copier(ucp_context_h context);
  device_copier(const device_copier&) = delete;
  device_copier& operator=(const device_copier&) = delete;
  ~device_copier();

  [[nodiscard]] ucs_status_t copy(mutable_buffer to, const_buffer from) noexcept;

 private:
  ucs_status_t wait(ucs_status_ptr_t returned) noexcept;

  worker_handle worker_;
  ucp_ep_h loopback_ = nullptr;
};

}  // namespace coucx::detail
