// How a connection opens. closing.cpp has how it ends.

#include "coucx/core/detail/connection/connection.hpp"

#include "core/connection/compatibility.hpp"
#include "core/connection/heartbeat.hpp"
#include "core/connection/peer_monitor.hpp"
#include "core/connection/worker_state.hpp"
#include "core/rma/release_notifier.hpp"
#include "core/rma/server.hpp"
#include "core/ucx/version.hpp"

namespace coucx::detail {
namespace {

/// False if that is unknown.
bool has_old_protocols(const address& peer) noexcept {
  return peer.profile().id != 0 && peer.profile().transport.new_protocols == 0;
}

}  // namespace

connection::connection(worker_state& parent, bool coucx_peer, std::string peer_name, address peer,
                       std::uint64_t place)
    : peer_link(parent, coucx_peer), peer_address(std::move(peer)), ordinal(place) {
  label_ = std::move(peer_name);
  peer_has_old_protocols_ = has_old_protocols(peer_address);
  // UCP does not tell which features a peer has.
  if (!coucx_peer)
    silent_label_ = label_ + " (a plain UCP peer ignores what its context lacks the UCP_FEATURE for)";
}

worker_state& connection::parent() const noexcept { return static_cast<worker_state&>(*worker); }

void connection::open(ucp_ep_params_t& params) {
  params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
  params.err_mode = context->options.shared_fate ? UCP_ERR_HANDLING_MODE_NONE : UCP_ERR_HANDLING_MODE_PEER;
  params.err_handler.arg = worker;  // UCX's endpoint may outlive us.
  params.err_handler.cb = [](void* home, ucp_ep_h failed, ucs_status_t code) {
    if (peer_link* link = static_cast<polled_worker*>(home)->links().find(failed))
      link->fail(code == UCS_ERR_REJECTED ? errc::refused : errc::peer_lost);
  };
  ucp_ep_h created = nullptr;
  if (const ucs_status_t code = ucp_ep_create(worker->native(), &params, &created); code != UCS_OK)
    check(code, "making an endpoint to " + label_);
  native_ = created;
  poller_ = worker;
  if (peer_address.profile().has(worker_profile::one_peer)) am_flags_ = 0;  // It knows who is sending.
  frames_tags_ = speaks_coucx && am_flags_ != 0 && !context->options.shared_fate;
  restrict_features(peer_address.profile().features);
  learn_path();
  worker->add(*this);
  const worker_profile& theirs = peer_address.profile();
  if (path_.same_host && theirs.has(worker_profile::beacon)) {
    monitor_ = peer_monitor::to_beacon(*loop, theirs.id, peer_gone_);
  } else if (speaks_coucx && (path_.same_host || (path_.rdma && worker->role != worker_role::network))) {
    monitor_ = peer_monitor::to_process(*loop, theirs.process, peer_gone_);
  }
  if (!monitor_ && path_.rdma && worker->role != worker_role::network && !context->options.shared_fate)
    limit_wire_up(*this);
}

void connection::claim() noexcept { worker_pin_ = ref(worker); }

void connection::attach_socket(descriptor& socket, std::string peer_name) {
  label_ = std::move(peer_name);
  worker->follow(*this);
  if (stage_ != life_stage::ended) monitor_ = peer_monitor::over_socket(*loop, socket, peer_gone_);
}

void connection::learn_path() {
  path_ = path::of(ucx::transports_of(native_), parent().profile().transport, frames_tags_);
  as_is_below_ = std::min(as_is_below_, path_.rdma ? card_copy_limit : paced_above + 1);

  worker->follow(*this);
}

void connection::greet() noexcept {
  if (!speaks_coucx || stage_ != life_stage::created) return;
  stage_ = life_stage::greeting;
  const hello_frame hello{.features = context->options.features,
                          .returns_tag_credit = worker->one_peer() || worker->gets_framed_tags(),
                          .ordinal = ordinal,
                          .receive_limit = context->options.receive_limit,
                          .grant = opening_grant(),
                          .eager_below = ucp->eager_below};
  or_fail([&] { post_control(hello, block(parent().own_address().serialise())); });
}

// UCX's listener has no handshake of ours, so this is the first that we hear of the peer's settings.
void connection::check_listeners_peer(const_buffer its_address) try {
  const address theirs = address::parse(its_address);
  check_compatible(parent().profile(), theirs, false);
  peer_has_old_protocols_ = has_old_protocols(theirs);
} catch (const error& failure) {
  label_.append(": ").append(failure.context());
  fail(errc::incompatible);
}

void connection::on_hello(const hello_frame& hello, const_buffer its_address) noexcept {
  greet();
  if (peer_address.empty() && stage_ == life_stage::greeting)
    or_fail([&] { check_listeners_peer(its_address); });
  if (stage_ != life_stage::greeting) return;
  stage_ = life_stage::open;
  restrict_features(hello.features);
  peer_eager_below_ = hello.eager_below;
  budget.set_limit(hello.receive_limit);
  for (const family each : {family::tag, family::stream, family::am}) outgoing(each).widen(hello.grant);
  if (hello.returns_tag_credit == 0) outgoing(family::tag).stop_counting();
  if (!monitor_ && path_.rdma && !context->options.shared_fate) or_fail([this] { start_heartbeat(*this); });
  changed.notify_all();
}

void connection::on_watch(std::uint64_t key) noexcept {
  or_fail([&] {
    if (!notifier_) notifier_ = std::make_shared<release_notifier>(*this);
    notifier_->watch(key);
  });
}

task<> connection::connect_transport() {
  if (state_.failed()) co_return;
  post_flush(std::make_unique<owned_send>());
  while (state_.ok() && !transfers.empty()) co_await changed.wait("connect");
}

task<> connection::until_connected() {
  if (!speaks_coucx) co_await connect_transport();
  while (speaks_coucx && state_.ok() && (stage_ < life_stage::open || transfers.unsent_control > 0))
    co_await changed.wait("connect");
  if (state_.failed() && last_live_stage_ < life_stage::open) raise(state_, "connect", label_);
  if (native_ != nullptr) learn_path();
}

void connection::on_control(const control_frame& frame, const_buffer payload) noexcept {
  const overloaded act{
      [&](const hello_frame& hello) { on_hello(hello, payload); },
      [&](const close_frame&) { on_peer_closed(); },
      [&](const closed_frame&) { fail(stage_ == life_stage::closing ? errc::closed : errc::malformed); },
      [&](const reset_frame&) { fail(errc::peer_lost); },
      [&](const answer_frame& answer) { calls.on_answer(answer, payload); },
      [&](const watch_frame& asked) { on_watch(asked.key); },
      [&](const region_frame& news) {
        watched.on_frame(news);
        changed.notify_all();
      },
      [&](const put_frame& put) { serve(*this, put, payload); },
      [&](const list_frame& asked) { serve(*this, asked, payload); },
      [&](const get_frame& get) { serve(*this, get); },
      [&](const atomic_frame& atomic) { serve(*this, atomic); },
      [&](const ping_frame& ping) { serve(*this, ping); },
      [](const auto& /*taken by peer_link*/) {}};
  std::visit(act, frame);
}

std::vector<std::string_view> connection::waits() const {
  std::vector<std::string_view> names;
  if (worker->links().sole() == this) worker->list_waits(names);
  transfers.list_names(names);
  for (const flow& each : flows_) names.insert(names.end(), each.waiting(), "credit to send");
  changed.list_names(names);
  names.insert(names.end(), calls.size(), "served remote access");
  names.insert(names.end(), inflows.size(), "the rest of a transfer");
  list_receivers(names);
  for (const attachment& each : attachments) each.list_waits(names);
  return names;
}

}  // namespace coucx::detail
