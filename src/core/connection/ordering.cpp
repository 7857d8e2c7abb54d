// How a connection orders its traffic.

#include <algorithm>

#include "core/rma/served_path.hpp"
#include "coucx/core/detail/connection/connection.hpp"
#include "coucx/core/detail/ops/request.hpp"

namespace coucx::detail {

// Waits for every earlier sender, including those without credit, and holds back later ones.
task<status> connection::take_turns(std::vector<semaphore::permit>& turns) {
  std::vector<flow*> all;
  for (attachment& each : attachments) {
    if (flow* own = each.outgoing()) all.push_back(own);
  }
  for (flow& each : flows_) all.push_back(&each);
  for (flow* each : all) {
    const status taken = co_await each->take_turn(turns.emplace_back());
    if (taken.failed()) co_return taken;
  }
  for (attachment& each : attachments) each.flush();
  co_return state_;
}

// Over TCP, UCX's flush asks the peer for an acknowledgement, and aborts if that is read just after a send
// has failed. Without native RMA, an empty frame behind the earlier sends does as well.
task<status> connection::flush_native() {
  const bool by_frame = speaks_coucx && path_.tcp && !path_.rdma && !path_.same_host && !uses_native_rma &&
                        !context->options.shared_fate;
  const auto submit = [this, by_frame](ucp_request_param_t& param) {
    if (!by_frame) return ucp_ep_flush_nbx(native_, &param);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    param.flags = am_flags_;
    return ucp_am_send_nbx(native_, control_am_id, &empty_frame, sizeof(empty_frame), nullptr, 0, &param);
  };
  auto call = ucp_call<transfer::memory::none>(this, "flush", {}, submit);
  co_return co_await status_of(call);
}

task<status> connection::flush() {
  if (state_.failed()) co_return state_;
  status outcome;
  {
    std::vector<semaphore::permit> turns;
    const bool queued = std::ranges::any_of(flows_, [](const flow& each) { return each.in_use(); });
    if (queued || has_sinks()) outcome = co_await take_turns(turns);
  }
  if (outcome.ok() && !calls.empty()) outcome = co_await await_served(*this, calls);
  if (outcome.ok()) outcome = co_await flush_native();
  co_return outcome;
}

}  // namespace coucx::detail
