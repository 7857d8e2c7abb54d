// How a connection orders its traffic.

#include <algorithm>

#include "core/rma/served_path.hpp"
#include "coucx/core/detail/connection/connection.hpp"
#include "coucx/core/detail/ops/request.hpp"
#include "coucx/coro/adapters.hpp"
#include "coucx/coro/when.hpp"

namespace coucx::detail {
namespace {

/// What fences wait for. Nobody awaits it, so the loop owns it.
struct fence_tasks final : resident {
  task_group all;
};

task<status> await_turn(flow& senders, std::vector<semaphore::permit>* turns) {
  semaphore::permit turn;
  const status taken = co_await senders.take_turn(turn);
  if (turns != nullptr) turns->push_back(std::move(turn));
  co_return taken;
}

}  // namespace

std::vector<flow*> connection::all_flows() {
  std::vector<flow*> all;
  all.reserve(flows_.size());
  for (flow& each : flows_) all.push_back(&each);
  for (attachment& each : attachments) {
    if (flow* own = each.outgoing()) all.push_back(own);
  }
  return all;
}

// It joins every queue at once, so that it waits for no later sender. Given `turns`, it holds those back.
task<status> connection::await_senders(std::vector<flow*> flows, std::vector<semaphore::permit>* turns) {
  std::vector<task<status>> waits;
  waits.reserve(flows.size());
  for (flow* each : flows) waits.push_back(await_turn(*each, turns));
  const auto outcomes = co_await as_result(when_all(std::move(waits)));
  if (!outcomes || std::ranges::any_of(*outcomes, &status::failed)) co_return errc::cancelled;
  for (attachment& each : attachments) each.flush();
  co_return state_;
}

// Over TCP, UCX's flush asks the peer for an acknowledgement, and aborts if that is read just after a send
// has failed. Without native RMA, an empty frame behind the earlier sends does as well.
task<status> connection::flush_native() {
  const bool by_frame = speaks_coucx && path_.tcp && !path_.rdma && !path_.same_host && !uses_native_rma;
  const auto submit = [this, by_frame](ucp_request_param_t& param) {
    if (!by_frame) return ucp_ep_flush_nbx(native_, &param);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    param.flags = am_flags_ | UCP_AM_SEND_FLAG_EAGER;
    return ucp_am_send_nbx(native_, control_am_id, &empty_frame, sizeof(empty_frame), nullptr, 0, &param);
  };
  auto call = ucp_call<transfer::memory::none>(this, "flush", {}, submit);
  co_return co_await status_of(call);
}

task<status> connection::flush(flow* only) {
  if (state_.failed()) co_return state_;
  const auto is_busy = [only](const flow* each) {
    return each != nullptr && each->in_use() && (only == nullptr || each == only);
  };
  std::vector<flow*> busy;
  for (flow& each : flows_) {
    if (is_busy(&each)) busy.push_back(&each);
  }
  for (attachment& each : attachments) {
    if (is_busy(each.outgoing())) busy.push_back(each.outgoing());
    each.flush();
  }
  status outcome;
  if (!busy.empty()) outcome = co_await await_senders(std::move(busy), nullptr);
  for (const std::uint64_t earlier = accesses.begun(); outcome.ok() && accesses.any_of_first(earlier);)
    outcome = co_await status_of(changed.wait("flush"));
  if (outcome.ok() && !calls.empty()) outcome = co_await await_served(*this, calls);
  if (outcome.ok()) outcome = co_await flush_native();
  co_return outcome;
}

// UCX's own fence blocks until every peer of the worker has answered, and does not hold messages back. Ours
// joins the queue of each kind of sender, and stays at its head until the earlier accesses have taken effect.
void connection::fence() {
  if (!uses_native_rma && calls.empty() && accesses.empty() && !outgoing(family::rma).in_use()) return;
  loop->service<fence_tasks>().all.spawn(pass_fence(ref(this)));
  for (flow* each : all_flows()) {
    if (each != &outgoing(family::rma)) hold_back(*each);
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
  while (outcome.ok() && self->state_.ok() && !(self->calls.empty() && self->accesses.empty()))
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
