#include "coucx/core/detail/wire/sending_link.hpp"

namespace coucx::detail {
namespace {

template <class T, class... Choices>
constexpr bool is_one_of = (std::is_same_v<T, Choices> || ...);

}  // namespace

sending_link::sending_link(polled_worker& parent, bool coucx_peer)
    : am_origin(parent.loop, parent.context, parent.ucp), worker(&parent), speaks_coucx(coucx_peer) {
  // Room for the answers to served accesses, which the peer must queue if we do not read them.
  constexpr std::uint64_t served_window = 1536 << 10;
  if (speaks_coucx) {
    outgoing(family::rma).widen(served_window);
  } else {
    for (flow& each : flows_) each.stop_counting();
  }
  restrict_features(context->options.features);
}

void sending_link::ask_for_credit() {
  if (state_.failed()) return;
  post_control(shortage_frame());
  touch();
}

status sending_link::explain(ucs_status_t code) noexcept {
  const status meaning = classify(code);
  if (meaning == errc::truncated) return meaning;
  if (meaning.value() > 0) fail(meaning);
  return state_.failed() ? state_ : meaning;
}

void sending_link::restrict_features(feature allowed) noexcept {
  constexpr std::array<feature, family_count> needed{feature::tag, feature::stream, feature::am,
                                                     feature::rma | feature::atomic};
  features_ = static_cast<feature>(static_cast<unsigned>(features_) & static_cast<unsigned>(allowed));
  for (std::size_t i = 0; i < family_count; ++i) {
    if (!supports(needed.at(i))) flows_.at(i).shut(errc::feature_disabled);
  }
}

[[gnu::noinline]] void sending_link::post_control(const control_frame& frame, block payload) noexcept {
  std::unique_ptr<owned_send> carrier;
  if (!or_fail([&] { carrier = std::make_unique<owned_send>(); })) return;
  carrier->payload = std::move(payload);
  // These are bounded by our own credit or regions, and must not count against the peer.
  const bool counts = std::visit(
      []<class Frame>(const Frame& /*each*/) {
        return !is_one_of<Frame, put_frame, get_frame, atomic_frame, ping_frame, header_frame, watch_frame,
                          region_frame, sync_frame, offer_frame, pull_frame, list_frame>;
      },
      frame);
  carrier->control_cost_ = counts ? message_cost(carrier->payload.size()) : 0;
  // The reply flag has UCX resolve the peer's endpoint with the greeting, instead of with the first real
  // message.
  const std::uint32_t reply = std::holds_alternative<hello_frame>(frame) ? UCP_AM_SEND_FLAG_REPLY : 0;
  post(control_am_id, header_of(frame), carrier->payload.bytes(), carrier, UCP_AM_SEND_FLAG_EAGER | reply);
}

void sending_link::post_flush(std::unique_ptr<owned_send> carrier) noexcept {
  ucp_request_param_t param;
  carrier->prepare(param);
  void* returned = ucp_ep_flush_nbx(native_, &param);
  carrier.release()->track(*this, returned);
}

std::uint32_t sending_link::post_header(am_id id, const_buffer header) noexcept {
  const header_frame frame{.id = static_cast<std::uint8_t>(id), .sequence = headers_posted_++};
  or_fail([&] { post_control(frame, block(header)); });
  return frame.sequence;
}

}  // namespace coucx::detail
