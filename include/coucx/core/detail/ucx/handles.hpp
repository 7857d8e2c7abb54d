#pragma once

#include <ucp/api/ucp.h>

#include <memory>

#include "coucx/io/detail/descriptor.hpp"

namespace coucx::detail {

/// Releases one of UCX's handles, except in a forked child, where that would tear down what the parent uses.
template <auto Release>
struct release_unless_inherited {
  void operator()(auto* handle) const noexcept {
    if (!origin.inherited()) Release(handle);
  }
  fork_mark origin;
};

template <class Pointer, auto Release>
using owned_handle = std::unique_ptr<std::remove_pointer_t<Pointer>, release_unless_inherited<Release>>;

using context_handle = owned_handle<ucp_context_h, ucp_cleanup>;
using worker_handle = owned_handle<ucp_worker_h, ucp_worker_destroy>;
using listener_handle = owned_handle<ucp_listener_h, ucp_listener_destroy>;
using rkey_handle = owned_handle<ucp_rkey_h, ucp_rkey_destroy>;

/// Lets go of what a UCP call returned, without waiting for it.
inline void forget_request(ucs_status_ptr_t returned) noexcept {
  if (UCS_PTR_IS_PTR(returned)) ucp_request_free(returned);
}

}  // namespace coucx::detail
