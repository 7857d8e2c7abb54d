#pragma once

#include <ucp/api/ucp.h>

namespace coucx::detail {

/// The room of ours in each of UCX's requests. It is empty except in one that nobody waits for any more.
struct request_room {
  bool operator==(const request_room&) const = default;

  void* listed = nullptr;
  const void* unlisted = nullptr;
};

[[nodiscard]] inline request_room& room_in(void* request) noexcept {
  return *static_cast<request_room*>(request);
}

inline void ask_for_request_room(ucp_params_t& params) noexcept {
  params.field_mask |= UCP_PARAM_FIELD_REQUEST_SIZE | UCP_PARAM_FIELD_REQUEST_INIT;
  params.request_size = sizeof(request_room);
  params.request_init = [](void* request) { room_in(request) = {}; };
}

}  // namespace coucx::detail
