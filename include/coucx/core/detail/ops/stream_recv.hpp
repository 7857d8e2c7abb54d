#pragma once

#include "coucx/core/detail/wire/peer_link.hpp"

namespace coucx::detail {

class stream_recv_waiter final : public stream_waiter {
 public:
  stream_recv_waiter(peer_link* endpoint, std::span<const mutable_buffer> pieces, bool exactly) noexcept
      : stream_waiter(endpoint), pieces_(pieces) {
    into = piece_cursor(pieces);
    capacity = total_size(pieces);
    wanted = exactly ? capacity : std::min<std::size_t>(capacity, 1);
  }
  ~stream_recv_waiter() override {
    if (pending() && list_hook<job>::linked()) [[unlikely]]
      owner<peer_link>().stream.withdraw_now(*this);
  }

  void begin() noexcept override;
  /// Leaves what it does not need with UCX, from where the next receive can copy it straight.
  [[nodiscard]] bool linger() noexcept override;
  void cancel() noexcept override { owner<peer_link>().stream.withdraw(*this, errc::cancelled); }
  std::size_t value() noexcept {
    owner<peer_link>().count_received(filled);
    return filled;
  }
  [[nodiscard]] std::ptrdiff_t weight() const noexcept override { return transfer_weight(filled); }
  [[nodiscard]] std::string_view name() const noexcept override { return "stream_recv"; }

 private:
  std::span<const mutable_buffer> pieces_;
  region::pin memory_;
};

class stream_recv_op final : public basic_op<stream_recv_op, stream_recv_waiter> {
 public:
  stream_recv_op(peer_link* endpoint, const mutable_buffer& into, bool exactly) noexcept
      : endpoint_(endpoint), into_(into), exactly_(exactly) {}

  [[gnu::always_inline]] bool attempt() noexcept {
    if (endpoint_ == nullptr || endpoint_->state().failed()) [[unlikely]]
      return false;
    endpoint_->check_thread();
    if (endpoint_->stream.try_fill(into_)) {
      filled_ = into_.size();
      endpoint_->consumed(family::stream, endpoint_->stream.take_consumed());
    } else if (!take_from_ucx()) {
      return false;
    }
    endpoint_->count_received(filled_);
    return true;
  }

  stream_recv_waiter make_waiter() const noexcept { return {endpoint_, {&into_, 1}, exactly_}; }
  [[nodiscard]] std::size_t value() const noexcept { return filled_; }
  [[nodiscard]] std::ptrdiff_t weight() const noexcept { return transfer_weight(filled_); }

 private:
  /// Lingers for the next piece, and tells whether that alone has served the receive.
  bool take_from_ucx() noexcept;

  peer_link* endpoint_;
  mutable_buffer into_;
  std::size_t filled_ = 0;
  bool exactly_;
};

task<std::size_t> stream_recv_pieces(ref<peer_link> endpoint, std::span<const mutable_buffer> pieces);

}  // namespace coucx::detail
