#include "core/ucx/endpoint_calls.hpp"

#include <uct/api/uct.h>

#include <cstring>
#include <sstream>

#include "core/ucx/version.hpp"

// UCX exports these, but declares them in no header that it installs.
extern "C" {
[[gnu::weak]] void ucp_ep_purge_lanes(ucp_ep_h endpoint, uct_pending_purge_callback_t each, void* argument);
[[gnu::weak]] void ucp_ep_err_pending_purge(uct_pending_req_t* request, void* status);
[[gnu::weak]] void ucp_ep_reqs_purge(ucp_ep_h endpoint, ucs_status_t status);
}

namespace coucx::detail {

namespace {

// For version 1.13. With assertions, an endpoint's flags move from the end of its second word to the third,
// and the lanes follow. The one that we want reads
// "#  lane[2]:  1:ud_verbs/mlx5_0:1.0 md[0] -> md[0]/ib/sysdev[255] keepalive wireup".
uct_ep_h lane_only_for_wire_up(ucp_ep_h endpoint) noexcept try {
  const auto head = head_of(endpoint);
  const bool has_assertions = reinterpret_cast<std::uintptr_t>(head[1]) >> 48 == 0;
  if (!has_assertions) return nullptr;
  std::istringstream lines(
      ucx::printed_by([endpoint](FILE* stream) { ucp_ep_print_info(endpoint, stream); }));
  for (std::string line; std::getline(lines, line);) {
    const auto lane = line.find("lane[");
    if (lane != std::string::npos && line.ends_with("] keepalive wireup"))
      return static_cast<uct_ep_h>(head.at(3 + std::stoul(line.substr(lane + 5))));
  }
  return nullptr;
} catch (const std::exception&) {
  return nullptr;
}

/// Takes the set-up message out of its queue, if it is still there. An endpoint has one at a time.
uct_pending_req_t* take_queued_wire_up(ucp_ep_h endpoint) noexcept {
  uct_pending_req_t* taken = nullptr;
  const auto take = [](uct_pending_req_t* message, void* into) {
    *static_cast<uct_pending_req_t**>(into) = message;
  };
  if (uct_ep_h lane = lane_only_for_wire_up(endpoint))
    uct_ep_pending_purge(lane, take, static_cast<void*>(&taken));
  return taken;
}

}  // namespace

std::array<void*, 8> head_of(ucp_ep_h endpoint) noexcept {
  std::array<void*, 8> words{};
  std::memcpy(static_cast<void*>(words.data()), static_cast<const void*>(endpoint), sizeof(words));
  return words;
}

ucs_status_ptr_t close_by_force(ucp_ep_h endpoint, bool may_be_wiring_cards) noexcept {
  uct_pending_req_t* queued =
      may_be_wiring_cards && ucx::aborts_on_queued_wire_up() ? take_queued_wire_up(endpoint) : nullptr;
  ucp_request_param_t param{};
  param.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
  param.flags = UCP_EP_CLOSE_FLAG_FORCE;
  void* closing = ucp_ep_close_nbx(endpoint, &param);
  // The endpoint lives until the next progress call. The message finds it failed, and frees itself.
  if (queued != nullptr && UCS_PTR_IS_PTR(closing)) queued->func(queued);
  return closing;
}

void discard_stream(ucp_ep_h endpoint) noexcept {
  std::size_t size = 0;
  for (void* data = ucp_stream_recv_data_nb(endpoint, &size); UCS_PTR_IS_PTR(data);
       data = ucp_stream_recv_data_nb(endpoint, &size))
    ucp_stream_data_release(endpoint, data);
}

void purge_requests(ucp_ep_h endpoint) noexcept {
  if (!ucx::aborts_on_unfinished_rendezvous() || ucp_ep_purge_lanes == nullptr ||
      ucp_ep_err_pending_purge == nullptr || ucp_ep_reqs_purge == nullptr)
    return;
  ucp_ep_purge_lanes(endpoint, ucp_ep_err_pending_purge, UCS_STATUS_PTR(UCS_ERR_CANCELED));
  ucp_ep_reqs_purge(endpoint, UCS_ERR_CANCELED);
}

}  // namespace coucx::detail
