#pragma once

#include "coucx/core/endpoint.hpp"
#include "coucx/msg/detail/channel_receiver.hpp"
#include "coucx/msg/detail/channel_sender.hpp"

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

namespace detail {

/// The endpoint owns it, so that late frames still find it; handles and operations pin the endpoint.
class channel_state final : public am_sink, attachment {
 public:
  channel_state(connection& parent, am_id id, std::size_t max_message_size);
  void open();
  void drop_handle() noexcept;

  /// Steps to the next message, if it is in a batch and that takes no suspending.
  [[gnu::always_inline]] bool next_batched(const std::byte*& data, std::size_t& size) noexcept {
    return receiver.next_batched(data, size) || (refill() && receiver.next_batched(data, size));
  }

  connection& endpoint;
  channel_sender sender;
  channel_receiver receiver;

 private:
  [[nodiscard]] bool refill() noexcept;
  void on_message(ref<inbound> arrived) noexcept override;
  void on_frame(ref<inbound> arrived) noexcept;
  void on_failure() noexcept override;
  void on_teardown() noexcept override;
  void flush() noexcept override { sender.flush(); }
  flow* outgoing() noexcept override { return &sender.credit; }
  [[nodiscard]] bool busy() const noexcept override { return sender.has_loans(); }
  void list_waits(std::vector<std::string_view>& names) const override;

  am_id id_;
};

template <class Base>
class channel_waiter : public Base {
 public:
  explicit channel_waiter(channel_state* channel) noexcept : channel_(channel) {}
  void pin() noexcept { pinned_ = ref(channel_ != nullptr ? &channel_->endpoint : nullptr); }
  [[nodiscard]] std::string_view peer() const noexcept {
    return channel_ != nullptr ? std::string_view(channel_->endpoint.label) : std::string_view();
  }

 protected:
  /// False, with the status set, if the handle was empty.
  [[gnu::always_inline]] bool has_channel() noexcept {
    if (channel_ == nullptr) [[unlikely]] {
      this->status_ = errc::invalid_handle;
      return false;
    }
    channel_->endpoint.check_thread();
    return true;
  }

  channel_state* channel_;

 private:
  ref<connection> pinned_;
};

/// The share of the turn's budget that a message in a batch uses.
[[nodiscard]] constexpr std::ptrdiff_t batched_weight(std::size_t size) noexcept {
  return 1 + static_cast<std::ptrdiff_t>(size / 128);
}

/// `owned`, unless it is empty, is the only piece.
class waiting_channel_send final : public basic_op<waiting_channel_send, void, channel_waiter<waiter>> {
 public:
  waiting_channel_send(channel_state* channel, std::span<const const_buffer> pieces,
                       pooled_buffer owned = {}) noexcept
      : basic_op(channel), pieces_(pieces), owned_(std::move(owned)) {}

  void begin() {
    if (has_channel()) delegate(channel_->sender.send(pieces_, std::move(owned_)));
  }
  [[nodiscard]] std::string_view name() const noexcept override { return "channel::send"; }

 private:
  std::span<const const_buffer> pieces_;
  pooled_buffer owned_;
};

/// Stands for a pooled_buffer where the bytes are only borrowed.
struct nothing_owned {
  operator pooled_buffer() const noexcept { return {}; }
};

template <class Owned = nothing_owned>
class channel_send_op final : public quick_op<channel_send_op<Owned>, waiting_channel_send> {
 public:
  channel_send_op(channel_state* channel, const const_buffer& data, Owned&& owned = {}) noexcept
      : channel_(channel), data_(data), owned_(std::move(owned)) {}

  [[gnu::always_inline]] bool attempt() {
    const std::size_t size = data_.size();
    // Registered memory of more than a segment may be better lent than copied.
    const bool copies = data_.ordinary() || (data_.on_host() && size < default_segment_payload);
    if (channel_ == nullptr || !copies) [[unlikely]]
      return false;
    channel_->endpoint.check_thread();
    const std::byte* from = data_.data();
    std::byte* place = channel_->sender.reserve(size);
    if (place == nullptr) [[unlikely]]
      return false;
    copy_host(place, from, size);
    return true;
  }

  waiting_channel_send make_full() noexcept { return {channel_, {&data_, 1}, std::move(owned_)}; }
  void value() const noexcept {}
  [[nodiscard]] std::ptrdiff_t weight() const noexcept { return batched_weight(data_.size()); }

 private:
  channel_state* channel_;
  const_buffer data_;
  [[no_unique_address]] Owned owned_;
};

class waiting_channel_recv final
    : public basic_op<waiting_channel_recv, message, channel_waiter<message_waiter>> {
 public:
  explicit waiting_channel_recv(channel_state* channel) noexcept : basic_op(channel) {}

  void begin() noexcept {
    if (has_channel()) channel_->receiver.receive(*this);
  }
  message value() noexcept { return std::move(received); }
  [[nodiscard]] std::ptrdiff_t weight() const noexcept { return batched_weight(received.size()); }
  [[nodiscard]] std::string_view name() const noexcept override { return "channel::recv"; }
};

class channel_recv_op final : public quick_op<channel_recv_op, waiting_channel_recv> {
 public:
  explicit channel_recv_op(channel_state* channel) noexcept : channel_(channel) {}

  [[gnu::always_inline]] bool attempt() noexcept {
    if (channel_ == nullptr) [[unlikely]]
      return false;
    channel_->endpoint.check_thread();
    const std::byte* data = nullptr;
    std::size_t size = 0;
    if (!channel_->next_batched(data, size)) return false;
    taken_ = channel_->receiver.batched(data, size);
    return true;
  }

  waiting_channel_recv make_full() const noexcept { return waiting_channel_recv(channel_); }
  [[gnu::always_inline]] message value() noexcept { return std::move(taken_); }
  [[nodiscard]] std::ptrdiff_t weight() const noexcept { return batched_weight(taken_.size()); }

 private:
  channel_state* channel_;
  message taken_;
};

}  // namespace detail

/// An ordered, flow-controlled pipe of messages of any size, in both directions, between two coucx peers.
///
/// Small messages that are sent in one turn of the loop leave together, which is many times faster than
/// sending each; a lone one leaves as soon as its coroutine suspends. Several coroutines may send, and
/// several receive, at once. Each side opens the channel once, in any order.
///
/// Cancelling a receive, or a send that is waiting, is harmless. Only a send of 60 KiB or more, or of 8 KiB
/// or more from allocated memory, is ever in flight, and then only until the peer's loop has next run.
///
/// Destroying a channel is like shutdown(), and also fails the peer's sends. If an exception is unwinding
/// the stack, the peer gets errc::peer_lost in place of errc::closed.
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
    return detail::waiting_channel_send(state_.get(), pieces);
  }
  /// Sends `data` without waiting for the transfer, after which it returns to its pool. This is the fastest
  /// way to send large messages: a receiver on this host copies straight out of the pool.
  template <class = void>
  [[nodiscard]] auto send(pooled_buffer&& data) noexcept {
    return detail::channel_send_op<pooled_buffer>(state_.get(), data.buffer(), std::move(data));
  }

  /// Gives the next coucx::message. After the last one it fails with errc::closed.
  [[nodiscard]] auto recv() noexcept { return detail::channel_recv_op(state_.get()); }

  /// Sends the current batch now, and does endpoint::flush(). Call it before blocking the loop.
  task<> flush();
  /// Ends our direction after all earlier sends. The peer can still send to us.
  task<> shutdown();

  /// @cond
  [[nodiscard]] detail::channel_state* state() const noexcept { return state_.get(); }
  /// @endcond

 private:
  detail::ref<detail::connection> endpoint_;
  detail::handle_ref<detail::channel_state> state_;
};

}  // namespace coucx
