#pragma once

#include <optional>

#include "coucx/core/detail/wire/tag_inbox.hpp"

namespace coucx::detail {

/// The tags that come to a worker as UCX's own: from a plain peer, from its only peer, or under shared fate.
///
/// UCX matches them where it can, which is fastest. They move to the worker's tag_inbox if a receive waits
/// there, or if unread ones would take up too much shared memory. Whatever is in the inbox is older than what
/// UCX still has, and while any receive waits there, later ones do too.
class native_tags {
 public:
  explicit native_tags(polled_worker& worker) noexcept : worker_(worker) {}

  /// The link that every tag comes from, if a receive can go straight to UCX.
  [[nodiscard]] peer_link* direct_sender() const noexcept { return direct_sender_; }
  void note_inbox_in_use() noexcept { direct_sender_ = nullptr; }
  /// Works direct_sender() out again.
  void review() noexcept;

  /// Whether a receive that the inbox has nothing for should be posted to UCX.
  [[nodiscard]] bool takes_receives() const noexcept;
  /// Counts a receive that waits in UCX.
  void note_posted(int change) noexcept {
    posted_ += change;
    if (posted_ >= most_posted) note_inbox_in_use();
  }

  /// Moves all that UCX has to the inbox.
  void collect() noexcept;
  /// For a worker that is stopping: copies those that have arrived to the inbox, and drops the rest.
  void salvage() noexcept;
  void expect_synchronous(tag_t tag) noexcept;

  // Each event of a poll may have left a tag in one of UCX's buffers.
  void note_events(unsigned count) noexcept { buffers_left_ -= count; }
  void note_taken() noexcept { ++buffers_left_; }
  /// Before each poll: makes sure that it will find enough of those buffers free.
  void keep_room(const kept_descriptors& others) noexcept {
    if (buffers_left_ < std::min(others.count, others.most)) [[unlikely]]
      make_room();
  }

 private:
  /// UCX goes through them all to cancel one.
  static constexpr int most_posted = 256;

  void make_room() noexcept;
  void take(ucp_tag_message_h oldest, ucp_tag_recv_info_t found);

  polled_worker& worker_;
  peer_link* direct_sender_ = nullptr;
  std::ptrdiff_t buffers_left_ = 0;
  int posted_ = 0;
  std::optional<tag_t> synchronous_;
};

}  // namespace coucx::detail
