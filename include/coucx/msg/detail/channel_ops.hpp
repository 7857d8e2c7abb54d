#pragma once

#include "coucx/msg/detail/channel_state.hpp"

namespace coucx::detail {

[[nodiscard]] inline peer_link* connection_of(channel_state* channel) noexcept {
  return channel != nullptr ? &channel->endpoint : nullptr;
}

/// The share of the turn's budget that a message in a batch uses.
[[nodiscard]] constexpr std::ptrdiff_t batched_weight(std::size_t size) noexcept {
  return 1 + static_cast<std::ptrdiff_t>(size / 128);
}

/// `owned`, unless it is empty, is the only piece.
class channel_send_waiter final : public owned_waiter {
 public:
  channel_send_waiter(channel_state* channel, std::span<const const_buffer> pieces,
                      pooled_buffer owned = {}) noexcept
      : owned_waiter(connection_of(channel)), channel_(channel), pieces_(pieces), owned_(std::move(owned)) {}

  void begin() override {
    if (has_owner()) delegate(channel_->sender.send(pieces_, std::move(owned_)));
  }
  [[nodiscard]] std::string_view name() const noexcept override { return "channel::send"; }

 private:
  channel_state* channel_;
  std::span<const const_buffer> pieces_;
  pooled_buffer owned_;
};

/// Stands for a pooled_buffer where the bytes are only borrowed.
struct nothing_owned {
  operator pooled_buffer() const noexcept { return {}; }
};

template <class Owned = nothing_owned>
class channel_send_op final : public basic_op<channel_send_op<Owned>, channel_send_waiter> {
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
    std::byte* place = channel_->sender.reserve(size, from);
    if (place == nullptr) [[unlikely]]
      return false;
    copy_host(place, from, size);
    return true;
  }

  channel_send_waiter make_waiter() noexcept { return {channel_, {&data_, 1}, std::move(owned_)}; }
  void value() const noexcept {}
  [[nodiscard]] std::ptrdiff_t weight() const noexcept { return batched_weight(data_.size()); }

 private:
  channel_state* channel_;
  const_buffer data_;
  [[no_unique_address]] Owned owned_;
};

class channel_lend_waiter final : public owned_waiter {
 public:
  channel_lend_waiter(channel_state* channel, pooled_buffer buffer) noexcept
      : owned_waiter(connection_of(channel)), channel_(channel), buffer_(std::move(buffer)) {}

  void begin() override {
    if (has_owner()) delegate(channel_->sender.lend(std::move(buffer_)));
  }
  [[nodiscard]] std::string_view name() const noexcept override { return "channel::lend"; }

 private:
  channel_state* channel_;
  pooled_buffer buffer_;
};

class channel_lend_op final : public basic_op<channel_lend_op, channel_lend_waiter> {
 public:
  channel_lend_op(channel_state* channel, pooled_buffer&& buffer) noexcept
      : channel_(channel), buffer_(std::move(buffer)) {}

  bool attempt() {
    if (channel_ == nullptr) [[unlikely]]
      return false;
    channel_->endpoint.check_thread();
    return channel_->sender.try_lend(buffer_);
  }
  channel_lend_waiter make_waiter() noexcept { return {channel_, std::move(buffer_)}; }
  void value() const noexcept {}
  [[nodiscard]] static std::ptrdiff_t weight() noexcept { return transfer_weight(0); }

 private:
  channel_state* channel_;
  pooled_buffer buffer_;
};

class channel_recv_waiter final : public message_waiter {
 public:
  explicit channel_recv_waiter(channel_state* channel) noexcept
      : message_waiter(connection_of(channel)), channel_(channel) {}

  void begin() noexcept override {
    if (has_owner()) channel_->receiver.receive(*this);
  }
  message value() noexcept { return std::move(received); }
  [[nodiscard]] std::ptrdiff_t weight() const noexcept override { return batched_weight(received.size()); }
  [[nodiscard]] std::string_view name() const noexcept override { return "channel::recv"; }
  /// The attempt has lingered already.
  [[nodiscard]] bool linger() noexcept override { return false; }

 private:
  channel_state* channel_;
};

class channel_recv_op final : public basic_op<channel_recv_op, channel_recv_waiter> {
 public:
  explicit channel_recv_op(channel_state* channel) noexcept : channel_(channel) {}
  channel_recv_op(channel_recv_op&& other) noexcept : channel_recv_op(other.channel_) {}

  [[gnu::always_inline]] bool attempt() noexcept {
    if (channel_ == nullptr) [[unlikely]]
      return false;
    channel_->endpoint.check_thread();
    const std::byte* data = nullptr;
    std::size_t size = 0;
    if (!channel_->next_batched(data, size)) return false;
    data_ = data;
    size_ = size;
    // Assigning would test the empty reference first.
    std::construct_at(&batch_, channel_->receiver.take_from_batch(size));
    return true;
  }

  channel_recv_waiter make_waiter() const noexcept { return channel_recv_waiter(channel_); }
  [[gnu::always_inline]] message value() noexcept { return {data_, size_, std::move(batch_)}; }
  [[nodiscard]] std::ptrdiff_t weight() const noexcept { return batched_weight(size_); }

 private:
  channel_state* channel_;
  const std::byte* data_;  // These three are set by an attempt that succeeds.
  std::size_t size_;
  ref<inbound> batch_;
};

}  // namespace coucx::detail
