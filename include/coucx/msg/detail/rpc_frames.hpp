#pragma once

#include <array>

#include "coucx/msg/channel.hpp"
#include "coucx/msg/rpc_wire.hpp"

namespace coucx::detail {

/// What precedes the payload of a call or a reply.
struct [[gnu::packed]] rpc_header {
  std::uint64_t call;  // Rises with each call.
  std::uint32_t code;  // The method; in a reply, zero or an errc, and then the payload is text.
};

/// The share of the turn's budget that a call uses, on either side.
inline constexpr std::ptrdiff_t call_weight = 4;

/// Adds a call or a reply to the batch, if that can be done now.
[[gnu::always_inline]] inline bool try_send(channel_sender& sender, rpc_header header, const_buffer payload) {
  std::byte* place =
      payload.on_host() ? sender.reserve(sizeof(header) + payload.size(), payload.data()) : nullptr;
  if (place == nullptr) [[unlikely]]
    return false;
  std::memcpy(place, &header, sizeof(header));
  copy_host(place + sizeof(header), payload.data(), payload.size());

  return true;
}

inline task<status> send_with_header(channel_sender& sender, rpc_header header, const_buffer payload) {
  const std::array<const_buffer, 2> pieces{bytes_of(header), payload};
  co_return co_await sender.send(pieces);
}

/// A message's limit counts the payload, not our header.
inline channel open_call_channel(endpoint& peer, const rpc_options& options) {
  const std::size_t limit = peer.state().context->options.max_message_size;
  return channel(peer, options.channel, {.max_message_size = std::max(limit, limit + sizeof(rpc_header))});
}

/// A call is whole or not there at all, so either side may leave at any time in good order.
inline void leave_calls(channel& calls, channel& cancellations) noexcept {
  if (std::uncaught_exceptions() > 0 || calls.state()->endpoint.context->origin.inherited()) return;
  for (channel* each : {&calls, &cancellations}) each->state()->sender.finish(errc::cancelled, false);
}

}  // namespace coucx::detail
