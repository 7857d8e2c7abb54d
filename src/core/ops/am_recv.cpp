#include "coucx/core/detail/ops/am_recv.hpp"

namespace coucx::detail {

void am_recv_waiter::begin() {
  if (!has_owner()) return;
  if (id_ > max_am_id || !includes(owner().context->options.features, feature::am)) [[unlikely]] {
    status_ = id_ > max_am_id ? errc::invalid_argument : errc::feature_disabled;
    return;
  }
  status obstacle = owner().state();
  if (obstacle.ok() || owner().inbox_readable()) [[likely]] {
    if (any_sender_) {
      auto& worker = owner<polled_worker>();
      worker.inbox.hub(id_).receive(*this);
      if (pending() && obstacle.ok()) obstacle = worker.inbox.take_loss();
    } else {
      owner<peer_link>().queue(id_).receive(*this);
    }
  }
  if (pending() && obstacle.failed()) finish(obstacle);
}

bool am_recv_op::linger(const am_queue& queue) noexcept {
  return endpoint_->worker->linger([&queue] { return queue.has_unclaimed(); });
}

}  // namespace coucx::detail
