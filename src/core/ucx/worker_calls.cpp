#include "core/ucx/worker_calls.hpp"

#include <array>
#include <cstring>
#include <utility>

#include "core/ucx/endpoint_calls.hpp"
#include "core/ucx/version.hpp"
#include "coucx/core/detail/ucx/handles.hpp"
#include "coucx/core/detail/ucx/process_hooks.hpp"
#include "coucx/core/detail/ucx/status.hpp"

namespace coucx::detail {

worker_handle create_worker(ucp_context_h context) {
  ucp_worker_params_t params{};
  params.field_mask =
      UCP_WORKER_PARAM_FIELD_THREAD_MODE | UCP_WORKER_PARAM_FIELD_FLAGS | UCP_WORKER_PARAM_FIELD_CLIENT_ID;
  params.thread_mode = UCS_THREAD_MODE_SERIALIZED;  // The loop may be made on one thread and run on another.
  params.flags = UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK;
  params.client_id = coucx_client_id;
  ucp_worker_h made = nullptr;
  const ucs_status_t code = ucp_worker_create(context, &params, &made);
  ucx_pool_exhausted = false;
  check(code, "making a worker");
  return worker_handle(made);
}

void discard_unmatched_tags(ucp_worker_h worker) noexcept {
  const ucp_request_param_t param{};
  ucp_tag_recv_info_t info;
  while (ucp_tag_message_h message = ucp_tag_probe_nb(worker, 0, 0, 1, &info)) {
    forget_request(ucp_tag_msg_recv_nbx(worker, &info, 0, message, &param));
  }
}

// No call tells, but the handle is UCX's descriptor, with its flags behind two list links and two lengths.
std::optional<bool> is_rendezvous(ucp_tag_message_h message) noexcept {
  if (!ucx::aborts_on_unfinished_rendezvous()) return std::nullopt;
  constexpr std::uint16_t rendezvous_flag = 1 << 6;
  std::uint16_t flags = 0;
  std::memcpy(&flags, reinterpret_cast<const std::byte*>(message) + (4 * sizeof(void*)) + 8, sizeof(flags));
  return (flags & rendezvous_flag) != 0;
}

bool restock(ucp_worker_h worker) noexcept try {
  const auto own = address_of(worker);
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
  params.address = reinterpret_cast<const ucp_address_t*>(own.data());
  params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
  ucp_ep_h loopback = nullptr;
  check(ucp_ep_create(worker, &params, &loopback), "ucp_ep_create");
  const bool through_queue = !ucx::transports_of(loopback).at(0).starts_with("self/");

  static const std::array<std::byte, 4096> filler{};
  const ucp_request_param_t param{};
  const auto tag = reinterpret_cast<ucp_tag_t>(loopback);  // No peer would choose it.
  // UCX drops what it has no buffer for, so the message goes once the peer's have left the queue.
  bool restocked = false;
  bool quiet = false;
  for (int polls = 0, sent = 0; !restocked && polls < 4096 && sent < 8; ++polls) {
    discard_unmatched_tags(worker);
    if (quiet) {
      forget_request(ucp_tag_send_nbx(loopback, filler.data(), filler.size(), tag, &param));
      ++sent;
    }
    quiet = ucp_worker_progress(worker) == 0;
    ucp_tag_recv_info_t info;
    restocked = !std::exchange(ucx_pool_exhausted, false) &&
                ucp_tag_probe_nb(worker, tag, ~ucp_tag_t{0}, 0, &info) != nullptr;
  }
  discard_unmatched_tags(worker);
  forget_request(close_by_force(loopback, false));
  return through_queue && restocked;
} catch (const std::exception&) {
  return false;
}

std::vector<std::byte> address_of(ucp_worker_h worker, std::uint32_t flags) {
  ucp_worker_attr_t attributes{};
  attributes.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS;
  attributes.address_flags = flags;
  check(ucp_worker_query(worker, &attributes), "getting a worker's address");
  const auto* bytes = reinterpret_cast<const std::byte*>(attributes.address);
  const auto release = [worker](ucp_address_t* address) { ucp_worker_release_address(worker, address); };
  const std::unique_ptr<ucp_address_t, decltype(release)> owner(attributes.address, release);
  return {bytes, bytes + attributes.address_length};
}

}  // namespace coucx::detail
