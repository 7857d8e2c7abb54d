#include "coucx/core/detail/wire/polled_worker.hpp"

#include <sys/epoll.h>

#include "core/ucx/endpoint_calls.hpp"
#include "core/ucx/resources.hpp"
#include "core/ucx/worker_calls.hpp"
#include "coucx/base/log.hpp"
#include "coucx/core/detail/wire/peer_link.hpp"

namespace coucx::detail {

polled_worker::polled_worker(std::shared_ptr<reactor> driver, std::shared_ptr<context_state> owner,
                             const transport_context& transports, worker_role purpose)
    : am_origin(driver.get(), owner.get(), &transports),
      role(purpose),
      driver_(std::move(driver)),
      owner_(std::move(owner)),
      links_(purpose == worker_role::one_peer) {
  require_room_for_worker(transports);
  native_ = create_worker(transports.native.get());
  descriptors.worker = native();
  if (!transports.shm_directory.empty() && (one_peer() || context->options.shared_fate))
    descriptors.most = most_kept_in_shm;
  ucp_worker_attr_t attributes{};
  attributes.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER;
  check(ucp_worker_query(native(), &attributes), "ucp_worker_query");
  max_am_header_ = std::min<std::size_t>(attributes.max_am_header, max_user_header);
  if (transports.needs.polled.empty()) check(ucp_worker_get_efd(native(), &event_fd_), "ucp_worker_get_efd");
}

polled_worker::~polled_worker() {
  inbox.queues.clear();
  tags.clear();
  if (context->origin.inherited()) return;
  if (!starved_) {
    discard_unmatched_tags(native());
    return;
  }
  log(log_level::warning,
      "leaking a worker whose shared memory ran out, since UCX would crash destroying it");
  [[maybe_unused]] const auto* leaked = native_.release();
  [[maybe_unused]] const auto* kept = new (std::nothrow) std::shared_ptr<context_state>(owner_);
}

[[gnu::always_inline]] inline bool polled_worker::take_in() noexcept {
  if (!progress()) return false;
  digest();
  return true;
}

bool polled_worker::poll() noexcept {
  const bool traffic = take_in();
  if (ready_outflows.empty()) [[likely]]
    return traffic;
  ready_outflows.front().pump();
  return true;
}

void polled_worker::digest() noexcept {
  if (!std::exchange(undigested_, false)) return;
  if (tags.has_waiters()) native_tags.collect();
  drain_streams();
  progressed.notify_all();
}

void polled_worker::starve() noexcept {
  ucx_pool_exhausted = false;
  starved_ = true;
  links_.for_each([](peer_link& link) { link.fail(errc::no_resources); });
}

void polled_worker::run_out_of_memory() noexcept {
  if (links_.sole() != nullptr) {
    links_.sole()->fail(errc::no_resources);
    return;
  }
  inbox.note_loss(errc::no_resources);
  tags.fail_waiters(errc::no_resources);
}

void polled_worker::drain(std::size_t least) noexcept {
  if (!polled()) return;
  // A transport that has just got work joins in only at the second poll.
  const auto deadline = clock::now() + std::chrono::milliseconds(1);
  for (std::size_t polls = 0, quiet = 0; quiet < 2 && (polls < least || clock::now() < deadline); ++polls)
    quiet = take_in() ? 0 : quiet + 1;
  touch();
}

void polled_worker::drain_streams() noexcept {
  if (!includes(context->options.features, feature::stream)) return;
  if (one_peer()) {
    if (links_.sole() != nullptr) links_.sole()->drain_stream();
    return;
  }
  ucp_stream_poll_ep_t ready;

  while (ucp_stream_worker_poll(native(), &ready, 1, 0) == 1) {
    peer_link* link = links_.find(ready.ep);
    link != nullptr ? link->drain_stream() : discard_stream(ready.ep);
  }
}

// Some cards signal only the completions that come after the call, so one more poll must find those before
// it.
ucs_status_t polled_worker::arm_transports() noexcept {
  if (event_fd_ < 0) return UCS_ERR_BUSY;
  const ucs_status_t code = ucp_worker_arm(native());
  return code == UCS_OK && ucp->needs.cards && poll() ? UCS_ERR_BUSY : code;
}

bool polled_worker::arm() noexcept try {
  if (poll() || arm_transports() != UCS_OK) return false;
  watch(*loop, event_fd_, EPOLLIN);
  return true;
} catch (const std::exception&) {
  return false;  // The kernel is short of memory. The loop goes on polling.
}

void polled_worker::stop_polling() noexcept {
  poller_ = nullptr;
  loop->retire(*this);
  unwatch();
  transfers.abandon_all(state_);
  inbox.queues.for_each([this](am_queue& queue) { queue.end(state_); });
  tags.fail_waiters(state_);
  progressed.notify_all();
}

void polled_worker::drop_handle() noexcept {
  if (links().sole() != nullptr || context->origin.inherited())
    return;  // The receives are the endpoint's too.
  for (transfer& each : transfers) each.interrupt();
  inbox.queues.for_each([](am_queue& queue) { queue.fail_waiters(errc::cancelled); });
  tags.fail_waiters(errc::cancelled);
  progressed.notify_all(errc::cancelled);
}

// Aborting would end every peer's connection, and a card finishes or gives up by itself.
clock::duration polled_worker::cancel_grace() const noexcept {
  constexpr std::chrono::seconds cards_retries(15);
  const bool waits_for_card = !one_peer() && is_all_one_sided();
  return std::max<clock::duration>(requester::cancel_grace(),
                                   waits_for_card ? cards_retries : std::chrono::seconds(0));
}

status polled_worker::explain(ucs_status_t code) noexcept {
  if (links_.sole() != nullptr) return links_.sole()->explain(code);
  return state_.failed() && code != UCS_ERR_MESSAGE_TRUNCATED ? state_ : classify(code);
}

// The worker's own transfers, whose callbacks do not look for orphans, are abandoned only once it has
// stopped.
bool polled_worker::keep_registration(region::pin memory, void* request) noexcept {
  return orphans_.keep(std::move(memory), polled() ? request : nullptr);
}

void polled_worker::add(peer_link& link) {
  links_.add(link.native(), link);
  follow(link);
  inbox.hand_over(link, one_peer());
  touch();
}

void polled_worker::remove(const peer_link& link) noexcept {
  links_.remove(link.native());
  native_tags.review();
}

void polled_worker::follow(peer_link& link) {
  if (!link.path().transports.empty()) (link.path().one_sided ? has_one_sided_ : has_two_sided_) = true;
  prompt = prompt || link.path().rdma || link.path().same_host;
  if (!links_.is_for(link)) return;
  if (label_ != link.label() && link.state().ok()) label_ = link.label();
  state_ = link.state();
  inbox_readable_ = link.inbox_readable();
  if (link.paces(SIZE_MAX)) as_is_below_ = std::min(as_is_below_, paced_above + 1);
  native_tags.review();
}

void polled_worker::list_waits(std::vector<std::string_view>& names) const {
  transfers.list_names(names);
  progressed.list_names(names);
  tags.list_waits(names);
  inbox.queues.list_waits(names);
}

}  // namespace coucx::detail
