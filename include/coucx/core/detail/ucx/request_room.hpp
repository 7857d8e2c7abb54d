#pragma once

#include <ucp/api/ucp.h>

namespace coucx::detail {

/// The room of ours in each of UCX's requests. It is null except in one that nobody waits for any more.
[[nodiscard]] inline void*& room_in(void* request) noexcept { return *static_cast<void**>(request); }

inline void ask_for_request_room(ucp_params_t& params) noexcept {
  params.field_mask |= UCP_PARAM_FIELD_REQUEST_SIZE | UCP_PARAM_FIELD_REQUEST_INIT;
  params.request_size = sizeof(void*);
  params.request_init = [](void* request) { room_in(request) = nullptr; };
}

}  // namespace coucx::detail
