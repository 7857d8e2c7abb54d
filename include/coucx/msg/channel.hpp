#pragma once

#include "coucx/core/endpoint.hpp"
#include "coucx/msg/detail/channel_ops.hpp"

namespace coucx {

/// Names one of an endpoint's channels.
/// @ingroup messaging
using channel_id = unsigned;

/// The highest channel_id. RPC takes the last two by default.
/// @ingroup messaging
inline constexpr channel_id max_channel_id = detail::channel_count - 1;

/// Settings of a channel.
/// @ingroup messaging
struct channel_options {
  /// The largest message, either way. Zero stands for context_options::max_message_size, 1 GiB by default.
  std::size_t max_message_size = 0;
};

/// An ordered, flow-controlled pipe of messages of any size, in both directions, between two coucx peers.
///
/// Small messages that are sent in one turn of the loop leave together, which is many times faster than
/// sending each; a lone one leaves as soon as its coroutine suspends. Several coroutines may send, and
/// several receive, at once. Each side opens the channel once, in any order.
///
/// Cancelling a receive, or a send that is waiting, is harmless. Only a send of 60 KiB or more, or of 8 KiB
/// or more from allocated memory, is ever in flight, and then only until the peer's loop has next run.
///
/// Only shutdown() or endpoint::close() is a clean end. If the channel is destroyed before either, the peer
/// reads what was sent and then gets errc::peer_lost. Destroying it also fails the peer's sends.
/// @ingroup messaging
class channel {
 public:
  /// No channel. Every operation fails with errc::invalid_handle.
  channel() = default;
  /// Opens channel `id` of `over`. Throws errc::invalid_argument if it has been opened before, or the peer
  /// is a plain UCP program.
  explicit channel(endpoint& over, channel_id id = 0, const channel_options& options = {});
  /// Leaves the source empty.
  channel(channel&&) noexcept = default;
  /// Leaves the source empty.
  channel& operator=(channel&& other) noexcept {
    channel previous(std::move(other));
    std::swap(endpoint_, previous.endpoint_);
    std::swap(state_, previous.state_);
    return *this;
  }
  ~channel() = default;

  /// Sends `data` as one message. It ends when the buffer is free, and waits while the peer has a window's
  /// worth unread. One above either side's limit fails with errc::message_too_large, and nothing is sent.
  [[nodiscard]] auto send(const const_buffer& data) noexcept {
    return detail::channel_send_op<>(state_.get(), data);
  }
  /// Sends several buffers as one message.
  template <class = void>
  [[nodiscard]] auto send(std::span<const const_buffer> pieces) noexcept {
    return detail::wait_as<detail::channel_send_waiter>(state_.get(), pieces);
  }
  /// Sends `data` without waiting for the transfer, after which it returns to its pool. This is the fastest
  /// way to send large messages: a receiver on this host copies straight out of the pool.
  template <class = void>
  [[nodiscard]] auto send(pooled_buffer&& data) noexcept {
    return detail::channel_send_op<pooled_buffer>(state_.get(), data.buffer(), std::move(data));
  }

  /// Hands a peer on this host `data` itself, which it reads in place. The buffer returns to its pool when
  /// the peer drops the message. So unlike with send(), a peer that keeps messages can exhaust the pool. If
  /// the connection ends first, the pool replaces the buffer. For any other peer, and for device memory, this
  /// is send().
  [[nodiscard]] auto lend(pooled_buffer&& data) noexcept {
    return detail::channel_lend_op(state_.get(), std::move(data));
  }

  /// Gives the next coucx::message. After the last one it fails with errc::closed.
  [[nodiscard]] auto recv() noexcept { return detail::channel_recv_op(state_.get()); }

  /// Sends the current batch now, and does endpoint::flush(), except that it does not wait for the senders of
  /// other channels and families who are still queueing. Call it before blocking the loop.
  task<> flush();
  /// Ends our direction after all earlier sends. The peer can still send to us.
  task<> shutdown();

  /// @cond
  [[nodiscard]] detail::channel_state* state() const noexcept { return state_.get(); }
  /// @endcond

 private:
  detail::ref<detail::peer_link> endpoint_;
  detail::handle_ref<detail::channel_state> state_;
};

}  // namespace coucx
