#include "coucx/core/stream.hpp"

namespace coucx::detail {

void waiting_stream_recv::begin() noexcept {
  if (!has_owner()) return;
  endpoint_state& from = endpoint();
  if (!from.receivable() || !includes(from.context->options.features, feature::stream)) [[unlikely]] {
    status_ = from.receivable() ? errc::feature_disabled : from.state;
    return;
  }
  if (into.size() == 0) [[unlikely]] {
    status_ = {};
    return;
  }
  from.stream.receive(*this);
  from.consumed(lane::stream, from.stream.take_consumed());
  if (!pending()) return;
  if (from.state.failed()) {
    from.stream.withdraw(*this, from.state);
  } else {
    memory_ = region::pin_of(into.registration());
    from.touch();
  }
}

// Through one buffer, so that a cancellation can put everything back.
task<std::size_t> stream_recv_pieces(endpoint_state* endpoint, std::span<const mutable_buffer> pieces) {
  const block whole(total_size(pieces));
  co_await stream_recv_op(endpoint, whole.bytes(), true);
  if (const status copied = scatter(*endpoint->context, whole.bytes(), pieces); copied.failed()) {
    raise(copied, "stream_recv");
  }
  co_return whole.size();
}

}  // namespace coucx::detail
