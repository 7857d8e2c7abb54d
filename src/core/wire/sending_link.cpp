#include "coucx/core/detail/wire/sending_link.hpp"

namespace coucx::detail {

sending_link::sending_link(polled_worker& parent, bool coucx_peer)
    : am_origin(parent.loop, parent.context, parent.ucp), worker(&parent), speaks_coucx(coucx_peer) {
  // Room for the answers to served accesses, which the peer must queue if we do not read them.
  constexpr std::uint64_t served_window = 1536 << 10;
  if (speaks_coucx) {
    outgoing(family::rma).grant(served_window);
  } else {
    for (flow& each : flows_) each.grant(flow::unlimited);
  }
  restrict_features(context->options.features);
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
  // Credit bounds our own accesses, and they must not count against the peer.
  const bool is_access = std::visit([](const auto& each) { return requires { each.call; }; }, frame) &&
                         !std::holds_alternative<answer_frame>(frame);
  carrier->control_cost_ = is_access ? 0 : message_cost(carrier->payload.size());
  // The reply flag has UCX resolve the peer's endpoint with the greeting, instead of with the first real
  // message.
  const std::uint32_t reply = std::holds_alternative<hello_frame>(frame) ? UCP_AM_SEND_FLAG_REPLY : 0;
  post(control_am_id, header_of(frame), carrier->payload.bytes(), carrier, UCP_AM_SEND_FLAG_EAGER | reply);
}

}  // namespace coucx::detail
