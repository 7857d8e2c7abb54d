// How a connection orders its traffic.

#include <algorithm>

#include "core/rma/served_path.hpp"
#include "coucx/core/detail/connection/connection.hpp"
#include "coucx/core/detail/ops/request.hpp"
#include "coucx/coro/task_group.hpp"

namespace coucx::detail {
namespace {

/// What fences wait for. Nobody awaits it, so the loop owns it.
struct fence_tasks final : resident {
  task_group all;
};

}  // namespace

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

// UCX's own fence blocks until every peer of the worker has answered, and does not hold messages back. Ours
// joins the queue of each kind of sender, and stays at its head until the earlier accesses have taken effect.
void connection::fence() {
  if (!uses_native_rma && calls.empty() && !outgoing(family::rma).in_use()) return;
  loop->service<fence_tasks>().all.spawn(pass_fence(ref(this)));
  for (const family each : {family::tag, family::stream, family::am}) hold_back(outgoing(each));
  for (attachment& each : attachments) {
    if (flow* own = each.outgoing()) hold_back(*own);
  }
}

void connection::hold_back(flow& senders) {
  if (fenced())
    loop->service<fence_tasks>().all.spawn(
        hold_until_passed(ref(this), senders, fences_passed_ + open_fences_));
}

task<> connection::pass_fence(ref<connection> self) try {
  ++self->open_fences_;
  semaphore::permit turn;
  status outcome = co_await self->outgoing(family::rma).take_turn(turn);
  while (outcome.ok() && self->state_.ok() && !self->calls.empty())
    outcome = co_await status_of(self->changed.wait("fence"));
  if (outcome.ok() && self->uses_native_rma) outcome = co_await self->flush_native();
  if (outcome.failed()) self->fail(outcome);
  --self->open_fences_;
  ++self->fences_passed_;
  self->changed.notify_all();
} catch (const std::bad_alloc&) {
  self->fail(errc::no_resources);
}

task<> connection::hold_until_passed(ref<connection> self, flow& senders, std::uint64_t fence) try {
  semaphore::permit turn;
  status outcome = co_await senders.take_turn(turn);
  while (outcome.ok() && self->state_.ok() && self->fences_passed_ < fence)
    outcome = co_await status_of(self->changed.wait("fence"));
} catch (const std::bad_alloc&) {
  self->fail(errc::no_resources);
}

}  // namespace coucx::detail
