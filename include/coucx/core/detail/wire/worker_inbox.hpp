#pragma once

#include "coucx/core/detail/wire/am_queue.hpp"

namespace coucx::detail {

class peer_link;

/// Where active messages are received through a worker: from any of its links, or from senders that it has
/// no link to, whose messages it keeps itself.
class worker_inbox {
 public:
  explicit worker_inbox(am_origin& worker) noexcept : worker_(worker) {}

  [[nodiscard]] am_queue& hub(am_id id) {
    am_queue* queue = queues.find(id);
    return queue != nullptr ? *queue : queues.add(id, worker_, worker_, nullptr);
  }

  /// For a sender without a link. Runs inside UCX's handler, and gives what that must return.
  ucs_status_t receive(kept_descriptors& home, const arrival& message);
  void note_taken(const inbound& message) noexcept { unread_ -= message.cost(); }
  /// Passes on what `link`'s peer sent before it existed: everything, if the worker has no other peer.
  void hand_over(peer_link& link, bool everything);

  /// A message had to be dropped. There is no link to fail, so the next receive that finds nothing says so.
  void note_loss(status why) noexcept { loss_ = why; }
  [[nodiscard]] status take_loss() noexcept { return std::exchange(loss_, {}); }

  am_inbox queues;

 private:
  am_origin& worker_;
  std::int64_t unread_ = 0;
  status loss_;
};

}  // namespace coucx::detail
