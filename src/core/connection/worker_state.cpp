#include "coucx/core/detail/connection/worker_state.hpp"

#include <sys/epoll.h>

#include "coucx/base/log.hpp"
#include "coucx/core/detail/connection/connection.hpp"

#include "core/ucx/resources.hpp"
#include "core/ucx/version.hpp"

namespace coucx::detail {

worker_state::worker_state(std::shared_ptr<reactor> driver, std::shared_ptr<context_state> owner,
                           worker_purpose purpose)
    : one_peer(purpose.one_peer),
      receives_tags(includes(owner->options.features, feature::tag)),
      driver_(std::move(driver)),
      owner_(std::move(owner)),
      has_streams_(includes(owner_->options.features, feature::stream)) {
  loop = driver_.get();
  context = owner_.get();
  self_registered = context->self_registered;
  require_room_for_worker(*context, loop->fd());

  if (context->options.shared_fate) purpose = {};
  purpose.segments = std::min(purpose.segments, context->widest_segments);
  const unsigned version = ucx::version();
  profile_ = {
      .id = random_id(),
      .process = process_id::self(),
      .transport = with_segments(context->transport, purpose.segments),
      .ucx_major = static_cast<std::uint8_t>(version / 100),
      .ucx_minor = static_cast<std::uint8_t>(version % 100),
      .features = context->options.features,
      .flags = static_cast<std::uint8_t>((one_peer ? worker_profile::one_peer : 0) |
                                         (context->options.shared_fate ? worker_profile::shared_fate : 0))};

  ucp_worker_params_t params{};
  params.field_mask =
      UCP_WORKER_PARAM_FIELD_THREAD_MODE | UCP_WORKER_PARAM_FIELD_FLAGS | UCP_WORKER_PARAM_FIELD_CLIENT_ID;
  params.thread_mode = UCS_THREAD_MODE_SERIALIZED;  // The loop may be made on one thread and run on another.
  params.flags = UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK;
  params.client_id = coucx_client_id;
  const ucs_status_t created = create_worker(context->native, params, purpose, native);
  ucx_pool_exhausted = false;
  check(created, "making a worker");
  try {
    set_up();
  } catch (...) {
    ucp_worker_destroy(native);
    throw;
  }
  poller = this;
  // A worker for one peer is left alone until it is used, normally by making its endpoint. If UCX met the
  // peer's request first, and the peer had died, it would crash on the endpoint that it failed to make.
  if (!one_peer) touch();
}

void worker_state::set_up() {
  set_handlers();
  ucp_worker_attr_t attributes{};
  attributes.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER;
  check(ucp_worker_query(native, &attributes), "ucp_worker_query");
  // The same limit on every transport, so that a program does not depend on which one it gets.
  max_am_header = std::min<std::size_t>(attributes.max_am_header, 7680);
  check(ucp_worker_get_efd(native, &event_fd_), "ucp_worker_get_efd");
}

worker_state::~worker_state() {
  halt(errc::cancelled);
  for (auto& [peer, pairs] : pairings_) {
    for (auto& [ordinal, spare] : pairs.unclaimed) spare->discard_inbox();
  }
  pairings_.clear();
  inbox_.clear();
  if (context->origin.inherited()) return;
  if (starved) {
    log(log_level::warning,
        "leaking a worker whose shared memory ran out, since UCX would crash destroying it");
    [[maybe_unused]] const auto* kept = new (std::nothrow) std::shared_ptr<context_state>(owner_);
    return;
  }
  discard_unmatched_tags();
  ucp_worker_destroy(native);
  remove_orphaned_segments(*context);
}

void worker_state::discard_unmatched_tags() noexcept {
  const ucp_request_param_t param{};
  ucp_tag_recv_info_t info;
  while (ucp_tag_message_h message = ucp_tag_probe_nb(native, 0, 0, 1, &info)) {
    void* returned = ucp_tag_msg_recv_nbx(native, &info, 0, message, &param);
    if (UCS_PTR_IS_PTR(returned)) ucp_request_free(returned);
  }
}

// A shared-memory queue that failed to get a buffer crashes when destroyed, unless it has since received
// a message that needed one. So free what we can, and send ourselves such a message.
bool worker_state::restock() noexcept try {
  const auto own = query_address(0);
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
  params.address = reinterpret_cast<const ucp_address_t*>(own.data());
  params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
  ucp_ep_h loopback = nullptr;
  check(ucp_ep_create(native, &params, &loopback), "ucp_ep_create");
  const bool through_queue = !ucx::transports_of(loopback).at(0).starts_with("self/");

  static const std::array<std::byte, 4096> filler{};
  const auto forget = [](void* returned) {
    if (UCS_PTR_IS_PTR(returned)) ucp_request_free(returned);
  };
  ucp_request_param_t param{};
  const ucp_tag_t tag = random_id();
  discard_unmatched_tags();
  forget(ucp_tag_send_nbx(loopback, filler.data(), filler.size(), tag, &param));
  bool restocked = false;
  ucp_tag_recv_info_t info;
  for (const auto limit = clock::now() + std::chrono::milliseconds(100);
       !restocked && clock::now() < limit;) {
    ucx_pool_exhausted = false;
    ucp_worker_progress(native);
    restocked = ucp_tag_probe_nb(native, tag, ~ucp_tag_t{0}, 0, &info) != nullptr;
    discard_unmatched_tags();
  }
  param.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
  param.flags = UCP_EP_CLOSE_FLAG_FORCE;
  forget(ucp_ep_close_nbx(loopback, &param));
  return through_queue && restocked && !std::exchange(ucx_pool_exhausted, false);
} catch (const std::exception&) {
  return false;
}

bool worker_state::poll() noexcept {
  if (!progress()) return false;
  digest();
  return true;
}

void worker_state::digest() noexcept {
  if (!std::exchange(undigested_, false)) return;
  if (has_streams_) drain_streams();
  progressed.notify_all();
}

void worker_state::starve() noexcept {
  ucx_pool_exhausted = false;
  starved = true;
  for (const auto& [handle, endpoint] : endpoints_) endpoint->fail(errc::no_resources);
}

void worker_state::drain() noexcept {
  if (poller == nullptr) return;
  for (int polls = 0; polls < 1024 && poll(); ++polls) {
  }
  touch();
}

void worker_state::drain_streams() noexcept {
  if (one_peer) {
    if (sole != nullptr) sole->drain_stream();
    return;
  }
  ucp_stream_poll_ep_t ready;
  while (ucp_stream_worker_poll(native, &ready, 1, 0) == 1) {
    static_cast<connection*>(ready.user_data)->drain_stream();
  }
}

bool worker_state::arm() noexcept {
  if (poll() || ucp_worker_arm(native) != UCS_OK) return false;
  watch(*loop, event_fd_, EPOLLIN);
  return true;
}

status worker_state::explain(ucs_status_t code) noexcept {
  if (sole != nullptr) return sole->explain(code);
  return state.failed() && code != UCS_ERR_MESSAGE_TRUNCATED ? state : classify(code);
}

void worker_state::abort() noexcept { halt(errc::aborted); }

void worker_state::halt(status why) noexcept {
  if (std::exchange(halting_, true)) return;
  const ref self(this);
  if (state.ok()) state = why;
  for (const auto& endpoint : endpoints()) {
    endpoint->fail(why);
    endpoint->tear_down();
  }
  if (starved) starved = !restock();
  poller = nullptr;
  loop->retire(*this);
  unwatch();
  abandon_transfers();
  inbox_.for_each([this](am_queue& queue) { queue.end(state); });
  progressed.notify_all();
}

void worker_state::drop_handle() noexcept {
  if (sole != nullptr || context->origin.inherited()) return;  // The receives are the endpoint's too.
  for (transfer& each : transfers) each.interrupt();
  inbox_.for_each([](am_queue& queue) { queue.fail_waiters(errc::cancelled); });
  progressed.notify_all(errc::cancelled);
}

std::vector<ref<connection>> worker_state::endpoints() const {
  std::vector<ref<connection>> all;
  all.reserve(endpoints_.size());
  for (const auto& [handle, endpoint] : endpoints_) all.emplace_back(endpoint);
  return all;
}

void worker_state::add(connection& endpoint) {
  endpoints_.emplace(endpoint.native, &endpoint);
  had_endpoint_ = true;
  if (one_peer) {
    sole = &endpoint;
    if (receives_tags && endpoint.state.ok()) tag_sender = sole;
    label = endpoint.label;
  }
  hand_over_unnamed(endpoint);
  touch();
}

void worker_state::remove(const connection& endpoint) noexcept {
  endpoints_.erase(endpoint.native);
  if (sole == &endpoint) sole = nullptr;
}

void worker_state::list_waits(std::vector<std::string_view>& names) const {
  list_transfers(names);
  progressed.list_names(names);
  inbox_.list_waits(names);
}

void worker_state::describe(std::vector<std::string>& lines) const {
  std::vector<std::string_view> own;
  if (sole == nullptr) list_waits(own);
  for (const auto name : own) lines.push_back(std::string(name) + " on a worker");
  for (const auto& [handle, endpoint] : endpoints_) {
    for (const auto name : endpoint->waits()) lines.push_back(std::string(name) + " with " + endpoint->label);
  }
}

}  // namespace coucx::detail
