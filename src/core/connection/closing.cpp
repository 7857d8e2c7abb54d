// How a connection ends: by a close, a failure or an abort.

#include "core/connection/parting.hpp"
#include "core/connection/peer_monitor.hpp"
#include "core/connection/worker_state.hpp"
#include "core/rma/release_notifier.hpp"
#include "core/ucx/endpoint_calls.hpp"
#include "core/ucx/resources.hpp"
#include "core/ucx/tcp_sockets.hpp"
#include "core/ucx/version.hpp"
#include "coucx/core/detail/connection/connection.hpp"
#include "coucx/core/detail/ops/request.hpp"

namespace coucx::detail {
namespace {

constexpr std::chrono::microseconds brief(300);
/// For a card to let go of a buffer, and for a transfer whose failure to end would stop other connections.
constexpr std::chrono::milliseconds patient(10);

/// Polls from outside the loop, for the short while that UCX needs to act on a close. The first polls happen
/// even if the thread has lost its time to others: until then, UCX would still write to the buffers.
template <std::predicate Done>
void poll_briefly(polled_worker& worker, Done done, duration limit = brief) noexcept {
  constexpr int least_polls = 8;
  const auto deadline = clock::now() + limit.get();
  for (int polls = 0; !done() && (polls < least_polls || clock::now() < deadline); ++polls) worker.poll();
}

}  // namespace

/// Confirms the peer's close where there is no socket. The connection ends only once that has left, since our
/// user would then drop it, and whatever was still queued.
class connection::close_confirmation final : public owned_send {
 public:
  explicit close_confirmation(connection& link) : link_(link) {}

  [[nodiscard]] memory uses() const noexcept override { return memory::none; }
  void done(status outcome) noexcept override {
    link_.fail(errc::closed);
    owned_send::done(outcome);
  }

 private:
  connection& link_;
};

connection::~connection() {
  abort();
  destroy_inbox();
  monitor_.reset();
}

void connection::fail(status why) noexcept {
  if (state_.failed()) return;
  // All that the peer has sent is here, and our confirmation may already be on its way.
  if (peer_has_closed_ && (why == errc::closed || why == errc::peer_lost || why == errc::aborted)) {
    end(errc::closed, true);
    return;
  }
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

void connection::on_peer_closed() noexcept {
  if (state_.failed() && state_ != errc::closed) return;  // Its data is lost, so its close must fail.
  peer_has_closed_ = true;
  if (!monitor_ || !monitor_->can_confirm()) {
    // Once confirmed, the peer goes. UCX may see that within this poll, and then drops unread stream data.
    if (supports(feature::stream)) drain_stream();
    std::unique_ptr<owned_send> carrier;
    if (!or_fail([&] { carrier = std::make_unique<close_confirmation>(*this); })) return;
    static constexpr closed_frame frame;
    post(control_am_id, bytes_of(frame), {}, carrier);
    if (!carrier) return;
  }
  fail(errc::closed);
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
  outflows.end_all();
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
  inflows.end_all(state_);
  end_receivers();
  calls.end_all(state_);
  mappings.clear();
  while (!keyed_regions.empty()) keyed_regions.pop_front().drop_keys();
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
  if (monitor_ && monitor_->can_confirm()) {
    if (peer_has_closed_) monitor_->confirm_close();
  } else if (state_ != errc::closed && state_ != errc::peer_lost) {
    // If it cannot leave at once, the peer learns of our end from UCX instead.
    post_control(reset_frame());
    if (last_live_stage_ >= life_stage::open)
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

void connection::close_forcibly() noexcept {
  sever_if_stalled();
  void* closing =
      close_by_force(std::exchange(native_, nullptr), path_.rdma && worker->role != worker_role::network);
  // UCX discards the lanes during progress. A worker that is about to halt need not wait for more.
  int polls = 0;
  const auto has_let_go = [&] { return ++polls > 4 && (worker->one_peer() || transfers.empty()); };
  poll_briefly(*worker, has_let_go, path_.rdma ? patient : brief);
  forget_request(closing);
}

// This stops nothing. If UCX keeps the user's memory, only halting the worker gets it back.
void connection::close_in_order() noexcept {
  const bool is_shared = !worker->one_peer() && worker->state().ok();
  if (is_shared) poll_briefly(*worker, [this] { return !transfers.use_users_memory(); }, patient);
  const bool must_halt = is_shared && transfers.use_users_memory();
  const bool is_stopping = must_halt || !is_shared;
  // UCX keeps such an endpoint until its worker goes anyway, and closing it flushes; see flush_native().
  const bool needs_no_close = speaks_coucx && !peer_address.empty();
  if (is_stopping && (needs_no_close || !(transfers.empty() && worker->transfers.empty()))) {
    worker->drain(polls_for_queued_copies);  // They must not outlive their requests.
    purge_requests(native_);
  } else if (needs_no_close) {
    or_fail([this] { parent().left_open.push_back(native_); });
  } else {
    const ucp_request_param_t param{};
    void* closing = ucp_ep_close_nbx(native_, &param);
    const auto has_ended = [&] {
      return !UCS_PTR_IS_PTR(closing) || ucp_request_check_status(closing) != UCS_INPROGRESS;
    };
    native_ = nullptr;
    if (!is_shared) poll_briefly(*worker, has_ended);
    forget_request(closing);
  }
  native_ = nullptr;
  transfers.hand_to(*worker);
  if (must_halt) worker->halt(errc::aborted);
}

void connection::close_native() noexcept {
  // Without failure handling UCX refuses a forced close, and a plain peer should see an orderly one.
  const bool forced = !context->options.shared_fate && (speaks_coucx || state_ != errc::closed);
  forced ? close_forcibly() : close_in_order();
  worker->touch();
}

task<status> connection::close() {
  std::vector<semaphore::permit> turns;
  status outcome = state_;
  if (outcome.ok()) outcome = co_await await_senders(all_flows(), &turns);
  // UCX's flush does not wait for a rendezvous. Later transfers are for the peer's traffic, which may never
  // pause.
  transfers.mark_all();
  const auto busy = [this] {
    bool any = transfers.has_marked() || !calls.empty() || !accesses.empty();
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
