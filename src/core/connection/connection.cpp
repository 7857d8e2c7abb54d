// An endpoint's opening, and what it does with the messages that arrive.

#include "coucx/core/detail/connection/connection.hpp"

#include <algorithm>

#include "core/ucx/version.hpp"

namespace coucx::detail {
namespace {

constexpr std::array<feature, family_count> family_features{feature::tag, feature::stream, feature::am,
                                                            feature::rma | feature::atomic};

// Room for the answers to served accesses, which the peer must queue if we do not read them.
constexpr std::uint64_t served_window = 1536 << 10;

bool is_one_of(const std::string& transport, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes,
                             [&](std::string_view prefix) { return transport.starts_with(prefix); });
}

}  // namespace

connection::connection(worker_state& parent, bool coucx_peer, std::string peer_name)
    : worker(&parent), speaks_coucx(coucx_peer) {
  loop = parent.loop;
  context = parent.context;
  self_registered = parent.self_registered;
  label = std::move(peer_name);
  if (speaks_coucx) {
    // A quarter of the limit each for tags, streams and active messages, less the one message that may
    // overshoot. The last quarter is for channels that have not been opened.
    const window quarter((cap() / 2) - message_cost(rendezvous_threshold - 1, parent.max_am_header));
    windows_.fill(quarter);
    outgoing(family::rma).grant(served_window);
  } else {
    for (flow& each : flows_) each.grant(flow::unlimited);
  }
  restrict_features(context->options.features);
}

void connection::open(ucp_ep_params_t& params) {
  params.field_mask |=
      UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_USER_DATA;
  params.err_mode = context->options.shared_fate ? UCP_ERR_HANDLING_MODE_NONE : UCP_ERR_HANDLING_MODE_PEER;
  params.user_data = params.err_handler.arg = this;
  params.err_handler.cb = [](void* self, ucp_ep_h /*native*/, ucs_status_t code) {
    static_cast<connection*>(self)->fail(code == UCS_ERR_REJECTED ? errc::refused : errc::peer_lost);
  };
  ucp_ep_h created = nullptr;
  check(ucp_ep_create(worker->native, &params, &created), "making an endpoint to " + label);
  native = created;
  poller = worker;
  if (peer_address.profile().has(worker_profile::one_peer)) am_flags = 0;  // It knows who is sending.
  restrict_features(peer_address.profile().features);
  learn_transports();
  worker->add(*this);
  if (speaks_coucx && same_host_transport)
    monitor_ = peer_monitor::to_process(*loop, peer_address.profile().process, peer_gone_);
}

void connection::attach_socket(descriptor socket, std::string peer_name) {
  label = std::move(peer_name);
  if (worker->one_peer) worker->label = label;
  if (!torn_down_) monitor_ = peer_monitor::over_socket(*loop, std::move(socket), peer_gone_);
}

void connection::learn_transports() {
  transports = ucx::transports_of(native);
  if (transports.empty()) return;
  same_host_transport = is_one_of(transports.front(), {"posix/", "sysv/", "xpmem/", "self/"});
  rdma = is_one_of(transports.front(), {"rc_", "dc_"});
  worker->uses_rdma = worker->uses_rdma || rdma;
  worker->prompt = worker->prompt || rdma || same_host_transport;
  const std::uint32_t tcp_segment =
      transports.front().starts_with("tcp/") ? worker->transport().tcp_send_segment : 0;
  segment_payload = tcp_segment >= plain_tcp_segment ? tcp_segment_payload : default_segment_payload;
  // UCX would keep a longer part in a far larger buffer, from a pool of 128.
  if (tcp_segment == wide_tcp_segment) stream_part = plain_tcp_segment - 256;
}

void connection::restrict_features(feature allowed) noexcept {
  features_ = static_cast<feature>(static_cast<unsigned>(features_) & static_cast<unsigned>(allowed));
  for (std::size_t i = 0; i < family_count; ++i) {
    if (!supports(family_features.at(i))) flows_.at(i).shut(errc::feature_disabled);
  }
}

void connection::greet() noexcept try {
  if (!speaks_coucx || state.failed() || std::exchange(greeting_sent_, true)) return;
  const std::uint64_t grant = incoming(family::am).opening_grant();
  // A shared worker does not learn who sent a tag, so it could not return the credit.
  const control hello{.kind = control::type::hello,
                      .variant = static_cast<std::uint8_t>(context->options.features),
                      .first = worker->one_peer ? grant : static_cast<std::uint64_t>(flow::unlimited),
                      .key = ordinal,
                      .second = grant};
  const auto bytes = worker->own_address().serialise();
  block payload(bytes.size());
  std::ranges::copy(bytes, payload.data());
  // The reply flag has UCX resolve the peer's endpoint now, instead of during the first real message.
  const std::uint32_t usual = std::exchange(am_flags, UCP_AM_SEND_FLAG_REPLY);
  post_control(hello, std::move(payload));
  am_flags = usual;
} catch (const std::exception&) {
  fail(errc::no_resources);
}

task<> connection::until_connected() {
  if (!speaks_coucx) {
    const status flushed = co_await flush_native();
    if (flushed.failed()) raise(flushed, "connect", label);
  }
  while (speaks_coucx && state.ok() && (!greeted_ || queued_control > 0)) co_await changed.wait("connect");
  if (state.failed() && !greeted_) raise(state, "connect", label);
  if (native != nullptr) learn_transports();
}

void connection::post_control(const control& header, block payload) noexcept {
  auto carrier = std::make_unique<owned_send>();
  carrier->payload = std::move(payload);
  const const_buffer bytes = carrier->payload.bytes();
  // Credit bounds our own accesses, and they must not count against the peer.
  const bool is_access = header.call != 0 && header.kind != control::type::answer;
  carrier->control_cost_ = is_access ? 0 : message_cost(bytes.size());
  post(control_am_id, header.bytes(), bytes, carrier);
}

void connection::return_credit(family which, std::uint64_t credit) noexcept {
  if (state.failed()) return;
  post_control({.kind = control::type::credit, .variant = static_cast<std::uint8_t>(which), .first = credit});
}

void connection::receive(ref<inbound> message) {
  if (message->id != control_am_id) {
    am_queue& into = queue(message->id);
    enqueue(into, std::move(message));
  } else if (message->now == inbound::stage::complete) {
    on_control(message->header(), {message->data, message->size});
  }
}

[[gnu::noinline]] am_queue& connection::add_queue(am_id id) {
  return inbox_.add(id, *this, *worker, &worker->hub(id));
}

bool connection::set_sink(am_id id, ref<am_sink> sink) {
  if (sink_for(id) != nullptr) return false;
  sinks_.resize(std::max<std::size_t>(sinks_.size(), id - first_channel_am_id + 1));
  sinks_[id - first_channel_am_id] = sink;
  if (am_queue* early = inbox_.find(id)) {
    for (inbound& message : early->messages()) {
      [[maybe_unused]] const auto never =
          unopened_channels_.consumed(message_cost(message.size, message.header().size()));
      sink->on_message(inbound_queue::take(message));
    }
  }
  return true;
}

void connection::drain_stream() noexcept {
  while (take_stream_piece()) {
  }
}

void connection::queue_stream_piece(const const_buffer& piece) noexcept try {
  if (receivable()) stream.push(piece);
} catch (const std::bad_alloc&) {
  fail(errc::no_resources);
  inbox_readable = false;
}

void connection::on_control(const_buffer header, const_buffer payload) noexcept {
  const auto message = control::parse(header, payload.size());
  if (!message || !speaks_coucx) {
    fail(message ? errc::incompatible : errc::malformed);
    return;
  }
  if (state.failed()) return;
  switch (message->kind) {
    case control::type::hello:
      if (std::exchange(greeted_, true)) break;
      greet();
      restrict_features(static_cast<feature>(message->variant));
      outgoing(family::tag).grant(message->first);
      outgoing(family::stream).grant(message->second);
      outgoing(family::am).grant(message->second);
      changed.notify_all();
      break;
    case control::type::credit:
      outgoing(static_cast<family>(message->variant)).grant(message->first);
      break;
    case control::type::close:
      close_received_ = true;
      fail(errc::closed);
      break;
    case control::type::closed:
      fail(close_sent_ ? errc::closed : errc::malformed);
      break;
    case control::type::reset:
      fail(errc::peer_lost);
      break;
    case control::type::answer:
      on_answer(*message, payload);
      break;
    case control::type::put:
    case control::type::get:
    case control::type::atomic:
    case control::type::ping:
      serve(*message, payload);
      break;
  }
}

std::vector<std::string_view> connection::waits() const {
  std::vector<std::string_view> names;
  if (worker->sole == this) worker->list_waits(names);
  list_transfers(names);
  for (const flow& each : flows_) names.insert(names.end(), each.waiting(), "credit to send");
  changed.list_names(names);
  names.insert(names.end(), stream.waiters().size(), "stream_recv");
  names.insert(names.end(), calls.size(), "served remote access");
  inbox_.list_waits(names);
  for (const attachment& each : attachments) each.list_waits(names);
  return names;
}

}  // namespace coucx::detail
