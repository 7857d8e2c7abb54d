// How an endpoint ends: by a close, a failure or an abort.

#include <algorithm>

#include "core/ucx/resources.hpp"
#include "coucx/core/detail/connection/connection.hpp"
#include "coucx/core/detail/rma/access.hpp"

namespace coucx::detail {
namespace {

/// Polls from outside the loop, for the short while that UCX needs to act on a close.
template <class Done>
void poll_briefly(worker_state& worker, Done done) noexcept {
  const auto deadline = clock::now() + std::chrono::milliseconds(10);
  while (!done() && clock::now() < deadline) worker.poll();
}

}  // namespace

connection::~connection() {
  abort();
  discard_inbox();
  sinks_.clear();
  inbox_.clear();
  monitor_.reset();
}

status connection::explain(ucs_status_t code) noexcept {
  const status meaning = classify(code);
  if (meaning == errc::truncated) return meaning;
  if (meaning.value() > 0) fail(meaning);
  return state.failed() ? state : meaning;
}

void connection::fail(status why) noexcept {
  if (state.failed()) return;
  // The peer may confirm our close and exit so quickly that UCX reports its exit first.
  if (close_sent_ && why == errc::peer_lost && monitor_ && monitor_->close_confirmed()) why = errc::closed;
  state = why;
  // A plain peer cannot tell us of a clean close, so what it sent counts however it went.
  inbox_readable = close_received_ || (!speaks_coucx && why == errc::peer_lost);
  if (worker->sole == this) {
    worker->tag_sender = nullptr;
    worker->state = state;
    worker->inbox_readable = inbox_readable;
  }
  loop->post(settle_);
  for (flow& each : flows_) each.shut(why);
  for (attachment& each : attachments) each.on_failure();
  changed.notify_all();
}

void connection::on_peer_gone() {
  if (state.ok()) worker->drain();  // The peer's last words may be a close.
  fail(errc::peer_lost);
}

void connection::abort() noexcept {
  if (torn_down_) return;
  const ref self(this);
  fail(errc::aborted);
  tear_down();
}

void connection::drop_handle() noexcept {
  fail(errc::cancelled);
  abort();
  discard_inbox();
}

void connection::settle() {
  const ref self(this);
  tear_down();
  if (!worker_pin && !has_unread()) worker->forget_unclaimed(*this);
}

bool connection::has_unread() const noexcept {
  bool unread = inbox_readable && !stream.empty();
  inbox_.for_each([&](am_queue& queue) { unread = unread || !queue.messages().empty(); });
  return unread;
}

void connection::discard_inbox() noexcept {
  inbox_readable = false;
  if (worker_pin && worker->one_peer) worker->inbox_readable = false;
  settle_.unlink();
  stream.clear();
  inbox_.for_each([](am_queue& queue) { queue.clear(); });
  for (attachment& each : attachments) each.on_teardown();
}

void connection::tear_down() noexcept {
  if (std::exchange(torn_down_, true) || native == nullptr) return;
  const bool ours = !context->origin.inherited();
  if (ours) worker->digest();
  if (ours) say_goodbye();
  worker->remove(*this);
  if (ours) close_native();
  native = nullptr;
  poller = nullptr;
  if (state == errc::no_resources) discard_inbox();  // Frees buffers for worker_state::restock().
  if (worker->one_peer) worker->halt(state);
  abandon_transfers();
  release_waiters();
  if (monitor_ && ours && worker->one_peer && same_host_transport) {
    peer_monitor::outlast(std::move(monitor_), ref<requester>(worker));
  }
  monitor_.reset();
  if (state == errc::peer_lost) remove_orphaned_segments(*context);
}

void connection::say_goodbye() noexcept {
  if (!speaks_coucx) return;
  if (monitor_ && monitor_->can_confirm()) {
    if (close_received_) monitor_->confirm_close();
  } else if (close_received_ || (state != errc::closed && state != errc::peer_lost)) {
    post_control({.kind = close_received_ ? control::type::closed : control::type::reset});
    poll_briefly(*worker, [this] { return queued_control <= 0; });
  }
}

void connection::close_native() noexcept {
  // Without failure handling UCX refuses a forced close, and a plain peer should see an orderly one.
  const bool forced = !context->options.shared_fate && (speaks_coucx || state != errc::closed);
  ucp_request_param_t param{};
  param.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
  param.flags = forced ? UCP_EP_CLOSE_FLAG_FORCE : 0;
  void* closing = ucp_ep_close_nbx(std::exchange(native, nullptr), &param);
  const bool ongoing = UCS_PTR_IS_PTR(closing);
  // UCX discards the lanes during progress. A worker that is about to halt need not wait for more.
  int polls = 0;
  poll_briefly(*worker, [&] {
    if (++polls <= 4) return false;
    if (forced && worker->one_peer) return true;
    return transfers.empty() &&
           (!worker->one_peer || !ongoing || ucp_request_check_status(closing) != UCS_INPROGRESS);
  });
  if (ongoing) ucp_request_free(closing);
  worker->touch();
  // An orderly close stops nothing. If UCX still has the user's memory, only halting gets it back.
  if (!forced && !hand_transfers_to(*worker)) worker->halt(errc::aborted);
}

void connection::release_waiters() noexcept {
  stream.fail_waiters(state);
  inbox_.for_each([this](am_queue& queue) { queue.end(state); });
  while (!calls.empty()) calls.pop_front().end(state);
  for (attachment& each : attachments) each.on_teardown();
  changed.notify_all();
}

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
  co_return state;
}

task<status> connection::flush_native() {
  const auto submit = [this](const ucp_request_param_t& param) { return ucp_ep_flush_nbx(native, &param); };
  auto call = ucp_call<transfer::memory::none>(this, "flush", {}, submit);
  co_return co_await status_of(call);
}

task<status> connection::flush() {
  if (state.failed()) co_return state;
  status outcome;
  {
    std::vector<semaphore::permit> turns;
    const bool queued = std::ranges::any_of(flows_, [](const flow& each) { return each.in_use(); });
    if (queued || !sinks_.empty()) outcome = co_await take_turns(turns);
  }
  if (outcome.ok() && !calls.empty()) outcome = co_await await_served(*this);
  if (outcome.ok()) outcome = co_await flush_native();
  co_return outcome;
}

task<status> connection::close() {
  std::vector<semaphore::permit> turns;
  status outcome = state;
  if (outcome.ok()) outcome = co_await take_turns(turns);
  // UCX's flush does not wait for a rendezvous.
  const auto busy = [this] {
    bool any = !transfers.empty() || !calls.empty();
    for (const attachment& each : attachments) any = any || each.busy();
    return any;
  };
  while (outcome.ok() && state.ok() && busy()) outcome = co_await status_of(changed.wait("close"));
  if (outcome.ok()) outcome = co_await flush_native();
  if (outcome.ok() && !speaks_coucx) fail(errc::closed);
  if (outcome.ok() && state.ok()) {
    close_sent_ = true;
    post_control({.kind = control::type::close});
    touch();
  }
  while (outcome.ok() && state.ok()) outcome = co_await status_of(changed.wait("close"));

  const status reason = state.failed() ? state : outcome;
  abort();
  discard_inbox();
  co_return reason == errc::closed ? status() : reason;
}

}  // namespace coucx::detail
