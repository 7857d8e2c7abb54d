#pragma once

#include "coucx/msg/detail/channel_receiver.hpp"
#include "coucx/msg/detail/channel_sender.hpp"

namespace coucx::detail {

/// The endpoint owns it, so that late frames still find it; handles and operations pin the endpoint.
class channel_state final : public am_sink, attachment {
 public:
  channel_state(peer_link& parent, am_id id, std::size_t max_message_size);
  void open();
  void drop_handle() noexcept;

  /// Steps to the next message, if it is in a batch and that takes no suspending.
  [[gnu::always_inline]] bool next_batched(const std::byte*& data, std::size_t& size) noexcept {
    return receiver.next_batched(data, size) || (refill() && receiver.next_batched(data, size));
  }

  peer_link& endpoint;
  channel_sender sender;
  channel_receiver receiver;

 private:
  [[nodiscard]] bool refill() noexcept;
  void on_message(ref<inbound> arrived) noexcept override;
  void on_frame(ref<inbound> arrived) noexcept;
  void on_failure() noexcept override;
  void on_teardown() noexcept override;
  void flush() noexcept override { sender.flush(); }
  void hurry_credit() noexcept override { receiver.hurry_credit(); }
  flow* outgoing() noexcept override { return &sender.credit; }
  [[nodiscard]] bool busy() const noexcept override { return sender.has_loans(); }
  void list_waits(std::vector<std::string_view>& names) const override;

  am_id id_;
};

}  // namespace coucx::detail
