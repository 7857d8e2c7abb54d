#include "core/memory/device_copier.hpp"

#include "core/ucx/worker_calls.hpp"
#include "coucx/core/detail/ucx/memory_types.hpp"
#include "coucx/core/detail/ucx/status.hpp"

namespace coucx::detail {

device_copier::device_copier(ucp_context_h context) : worker_(create_worker(context)) {
  const auto own = address_of(worker_.get());
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
  params.address = reinterpret_cast<const ucp_address_t*>(own.data());
  check(ucp_ep_create(worker_.get(), &params, &loopback_), "ucp_ep_create");
}

device_copier::~device_copier() {
  const ucp_request_param_t param{};
  if (!worker_.get_deleter().origin.inherited()) wait(ucp_ep_close_nbx(loopback_, &param));
}

ucs_status_t device_copier::copy(mutable_buffer to, const_buffer from) noexcept {
  ucp_request_param_t param{};
  param.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE;
  param.memory_type = to_native(to.type());
  void* receive = ucp_tag_recv_nbx(worker_.get(), to.data(), from.size(), 0, 0, &param);
  if (UCS_PTR_IS_ERR(receive)) return UCS_PTR_STATUS(receive);
  param.memory_type = to_native(from.type());
  const ucs_status_t sent = wait(ucp_tag_send_nbx(loopback_, from.data(), from.size(), 0, &param));
  if (sent != UCS_OK && receive != nullptr) ucp_request_cancel(worker_.get(), receive);
  const ucs_status_t received = wait(receive);
  return sent != UCS_OK ? sent : received;
}

ucs_status_t device_copier::wait(ucs_status_ptr_t returned) noexcept {
  if (!UCS_PTR_IS_PTR(returned)) return UCS_PTR_STATUS(returned);
  while (ucp_request_check_status(returned) == UCS_INPROGRESS) ucp_worker_progress(worker_.get());
  const ucs_status_t code = ucp_request_check_status(returned);
  ucp_request_free(returned);
  return code;
}

}  // namespace coucx::detail
