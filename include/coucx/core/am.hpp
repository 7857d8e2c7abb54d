#pragma once

#include <span>

#include "coucx/core/detail/ops/send.hpp"

namespace coucx {
namespace detail {
class am_recv_op;
class am_recv_waiter;
}  // namespace detail

/// A received active message. Its bytes stay valid for as long as it lives, even after the endpoint has
/// gone; where UCX allows, they are UCX's own, not a copy. They have no particular alignment.
/// It stays on the loop's thread.
/// @ingroup operations
class am_message {
 public:
  /// No message.
  am_message() = default;
  /// Leaves the source empty.
  am_message(am_message&&) noexcept = default;
  /// Releases the message held so far.
  am_message& operator=(am_message&& other) noexcept {
    am_message previous(std::move(other));
    std::swap(message_, previous.message_);
    std::swap(origin_, previous.origin_);
    return *this;
  }
  [[gnu::always_inline]] ~am_message() = default;

  /// The id that it was sent to.
  [[nodiscard]] am_id id() const noexcept { return message_ ? message_->id : 0; }
  /// The header.
  [[nodiscard]] std::span<const std::byte> header() const noexcept {
    return message_ ? message_->header() : std::span<const std::byte>();
  }
  /// The payload's length in bytes, whether or not it is here.
  [[nodiscard]] std::size_t size() const noexcept { return message_ ? message_->size : 0; }

  /// Whether the payload is here. It always is after `am_recv`, but `am_recv_header` leaves a large one
  /// with the sender. Dropping such a message tells the sender that its send succeeded.
  [[nodiscard]] bool has_payload() const noexcept {
    return message_ && message_->now == detail::inbound::stage::complete;
  }

  /// The payload. Throws errc::invalid_handle unless has_payload().
  [[nodiscard]] std::span<const std::byte> payload() const {
    if (!has_payload()) [[unlikely]]
      detail::raise(errc::invalid_handle, "am_message::payload");
    return {message_->data, message_->size};
  }

  /// Puts the payload at the start of `into`. One that is still with the sender goes straight there,
  /// once, as a transfer in flight. Fails with errc::truncated, changing nothing, if it does not fit.
  task<> fetch(mutable_buffer into);
  /// Like fetch(mutable_buffer), across several buffers.
  task<> fetch(std::span<const mutable_buffer> pieces);

  /// Sends an active message to this one's sender. The message must outlive the await. Fails with
  /// errc::invalid_handle if the sender is a plain UCP peer that we have no endpoint to.
  [[nodiscard]] auto reply(am_id id, const_buffer header, const_buffer payload) const noexcept {
    return detail::send_op<detail::send_kind::am>(sender(), {id, header.data(), header.size()}, payload);
  }

  /// Names the sender, as endpoint::peer_name() does.
  [[nodiscard]] std::string_view peer_name() const noexcept {
    return sender() != nullptr ? std::string_view(origin_->label()) : std::string_view();
  }

 private:
  friend class detail::am_recv_op;
  friend class detail::am_recv_waiter;
  am_message(detail::ref<detail::inbound> message, detail::ref<detail::am_origin> origin) noexcept
      : message_(std::move(message)), origin_(std::move(origin)) {}

  [[nodiscard]] detail::peer_link* sender() const noexcept {
    if (!message_ || origin_.get() == message_->worker_pin.get()) return nullptr;
    return static_cast<detail::peer_link*>(origin_.get());
  }

  detail::ref<detail::inbound> message_;  // It pins the worker, which the origin needs to the last.
  detail::ref<detail::am_origin> origin_;
};

}  // namespace coucx
