// How a connection ends: by a close, a failure or an abort.

#include "core/connection/parting.hpp"
#include "core/connection/peer_monitor.hpp"
#include "core/connection/worker_state.hpp"
#include "core/rma/release_notifier.hpp"
#include "core/ucx/endpoint_calls.hpp"
#include "core/ucx/resources.hpp"
#include "core/ucx/tcp_sockets.hpp"
#include "coucx/core/detail/connection/connection.hpp"
#include "coucx/core/detail/ops/request.hpp"

namespace coucx::detail {
namespace {

/// Polls from outside the loop, for the short while that UCX needs to act on a close.
template <std::predicate Done>
void poll_briefly(polled_worker& worker, Done done) noexcept {
  const auto deadline = clock::now() + std::chrono::milliseconds(10);
  while (!done() && clock::now() < deadline) worker.poll();
}

}  // namespace

connection::~connection() {
  abort();
  destroy_inbox();
  monitor_.reset();
}

void connection::fail(status why) noexcept {
  if (state_.failed()) return;
  // The peer may confirm our close and exit so quickly that UCX reports its exit first.
  if (stage_ == life_stage::closing && why == errc::peer_lost && monitor_ && monitor_->close_confirmed())
    why = errc::closed;
  // A plain peer cannot tell us of a clean close, so what it sent counts however it went.
  end(why, !speaks_coucx && why == errc::peer_lost);
}

void connection::end(status why, bool readable) noexcept {
  last_live_stage_ = std::exchange(stage_, life_stage::ending);
  state_ = why;
  inbox_readable_ = readable;
  worker->follow(*this);
  loop->post(settle_);
  for (flow& each : flows_) each.shut(why);
  for (attachment& each : attachments) each.on_failure();
  changed.notify_all();
}

void connection::on_peer_gone() {
  if (state_.ok()) worker->drain();  // The peer's last words may be a close.
  fail(errc::peer_lost);
}

void connection::abort() noexcept {
  if (stage_ == life_stage::ended) return;
  const ref self(this);
  fail(errc::aborted);
  tear_down();
}

void connection::drop_handle() noexcept {
  fail(errc::cancelled);
  abort();
  settle_.unlink();
  discard_inbox();
}

descriptor connection::detach_socket() noexcept {
  socket_detached_ = true;
  const auto monitor = std::move(monitor_);
  return monitor ? monitor->release_socket() : descriptor();
}

void connection::settle() {
  const ref self(this);
  tear_down();
  if (!worker_pin_ && !has_unread()) parent().pairing.forget(*this);
}

void connection::on_late_read() noexcept {
  if (!worker_pin_) loop->post(settle_);
}

void connection::tear_down() noexcept {
  if (std::exchange(stage_, life_stage::ended) == life_stage::ended || native_ == nullptr) return;
  stop_receiving();
  if (notifier_) notifier_->stop();
  const bool ours = !context->origin.inherited();
  // A set-up message of UCX's that found the endpoint gone would make a stray one.
  if (ours && last_live_stage_ < life_stage::open) worker->drain();
  if (ours) worker->digest();
  worker->remove(*this);
  if (ours) say_goodbye();
  if (ours) close_native();
  native_ = nullptr;
  poller_ = nullptr;
  if (state_ == errc::no_resources) discard_inbox();  // Frees buffers for restock().
  if (worker->one_peer()) worker->halt(state_);

  transfers.abandon_all(state_);
  end_receivers();
  calls.end_all(state_);
  for (attachment& each : attachments) each.on_teardown();
  changed.notify_all();

  if (monitor_ && ours && worker->one_peer() && path_.same_host)
    outlast_peer(monitor_->release_socket(), ref<requester>(worker));
  monitor_.reset();
  if (state_ == errc::peer_lost) remove_orphaned_segments(*ucp);
}

void connection::say_goodbye() noexcept {
  // A first message would start UCX's wire-up, which version 1.13 cannot break off without aborting.
  if (!speaks_coucx || last_live_stage_ == life_stage::created || socket_detached_) return;
  const bool peer_has_closed = inbox_readable_;
  if (monitor_ && monitor_->can_confirm()) {
    if (peer_has_closed) monitor_->confirm_close();
  } else if (peer_has_closed || (state_ != errc::closed && state_ != errc::peer_lost)) {
    post_control(peer_has_closed ? control_frame(closed_frame()) : reset_frame());
    poll_briefly(*worker, [this] { return transfers.unsent_control <= 0; });
  }
}

// UCX ends a TCP connection with a message. If the socket is full, it sends that in the middle of a frame or
// spins until there is room, and later frees its endpoint while still using it. A socket that has failed is
// safe.
void connection::sever_if_stalled() noexcept {
  if (!path_.tcp || (speaks_coucx && last_live_stage_ < life_stage::open)) return;
  if (speaks_coucx) post_control(empty_frame);  // It waits only if its socket is full.
  const bool is_probed = speaks_coucx && path_.transports.size() == 1;
  if (is_probed ? transfers.unsent_control > 0 : !transfers.empty())
    or_fail([this] { sever_sockets_of(native_, worker->event_fd()); });
}

void connection::close_native() noexcept {
  // Without failure handling UCX refuses a forced close, and a plain peer should see an orderly one.
  const bool forced = !context->options.shared_fate && (speaks_coucx || state_ != errc::closed);
  if (forced) sever_if_stalled();
  ucp_ep_h native = std::exchange(native_, nullptr);
  const ucp_request_param_t orderly{};
  void* closing = forced ? close_by_force(native, path_.rdma && worker->role != worker_role::network)
                         : ucp_ep_close_nbx(native, &orderly);
  // UCX discards the lanes during progress. A worker that is about to halt need not wait for more.
  int polls = 0;
  poll_briefly(*worker, [&] {
    if (++polls <= 4) return false;
    if (forced && worker->one_peer()) return true;
    return transfers.empty() && (!worker->one_peer() || !UCS_PTR_IS_PTR(closing) ||
                                 ucp_request_check_status(closing) != UCS_INPROGRESS);
  });
  forget_request(closing);
  worker->touch();
  // An orderly close stops nothing. If UCX still has the user's memory, only halting gets it back.
  if (!forced && !transfers.hand_to(*worker)) worker->halt(errc::aborted);
}

task<status> connection::close() {
  std::vector<semaphore::permit> turns;
  status outcome = state_;
  if (outcome.ok()) outcome = co_await take_turns(turns);
  // UCX's flush does not wait for a rendezvous.
  const auto busy = [this] {
    bool any = !transfers.empty() || !calls.empty();
    for (const attachment& each : attachments) any = any || each.busy();
    return any;
  };
  while (outcome.ok() && state_.ok() && busy()) outcome = co_await status_of(changed.wait("close"));
  if (outcome.ok()) outcome = co_await flush_native();
  if (outcome.ok() && !speaks_coucx) fail(errc::closed);
  if (outcome.ok() && state_.ok()) {
    stage_ = life_stage::closing;
    post_control(close_frame());
    touch();
  }
  while (outcome.ok() && state_.ok()) outcome = co_await status_of(changed.wait("close"));

  const status reason = state_.failed() ? state_ : outcome;
  abort();
  discard_inbox();
  co_return reason == errc::closed ? status() : reason;
}

}  // namespace coucx::detail
