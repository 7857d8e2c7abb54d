#pragma once

#include "coucx/coro/detail/quick_op.hpp"
#include "coucx/msg/detail/channel_state.hpp"

namespace coucx::detail {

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

}  // namespace coucx::detail
