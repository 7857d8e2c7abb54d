#include "coucx/core/detail/ops/stream_recv.hpp"

namespace coucx::detail {

void stream_recv_waiter::begin() noexcept {
  if (!has_owner()) return;
  peer_link& from = owner<peer_link>();
  if (!from.receivable() || !includes(from.context->options.features, feature::stream)) [[unlikely]] {
    status_ = from.receivable() ? errc::feature_disabled : from.state();
    return;
  }
  if (capacity == 0) [[unlikely]] {
    status_ = {};
    return;
  }
  if (from.state().failed()) from.worker->digest();  // Data may have come with the close.
  from.stream.receive(*this);
  if (!pending()) return;
  memory_ = region::pin_of(pieces_.front().registration());
  from.touch();
}

bool stream_recv_waiter::linger() noexcept {
  peer_link& from = owner<peer_link>();
  const auto served = [&] {
    while (pending() && from.worker->undigested() && from.take_stream_piece()) {
    }
    return !pending();
  };
  return served() || from.worker->linger(served);
}

bool stream_recv_op::take_from_ucx() noexcept {
  peer_link& from = *endpoint_;
  if (!from.stream.empty() || !from.stream.waiters().empty() || !cpu_may_touch(into_) || into_.size() == 0 ||
      !from.supports(feature::stream))
    return false;
  if (exactly_ && into_.size() > from.path().segment_payload) return false;  // It takes several pieces.
  const auto copy = [this](const const_buffer& piece) {
    if (exactly_ ? piece.size() != into_.size() : piece.size() > into_.size()) return false;
    copy_host(into_.data(), piece.data(), filled_ = piece.size());
    return true;
  };
  const auto arrived = [&] [[gnu::always_inline]] {
    return filled_ != 0 || !from.stream.empty() ||
           (from.worker->undigested() && from.take_stream_piece(copy));
  };
  return (arrived() || from.worker->linger(arrived)) && filled_ != 0;
}

task<std::size_t> stream_recv_pieces(ref<peer_link> endpoint, std::span<const mutable_buffer> pieces) {
  co_return co_await wait_as<stream_recv_waiter>(endpoint.get(), pieces, true);
}

}  // namespace coucx::detail
