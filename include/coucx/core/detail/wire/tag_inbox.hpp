#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "coucx/core/detail/wire/posted_receive.hpp"
#include "coucx/core/detail/wire/tag_buckets.hpp"

namespace coucx::detail {

class polled_worker;

/// Matches tags with receives by the same rules as UCX, which cannot name a tag's sender, cannot give a
/// message back, and takes linear time to cancel a receive. A network worker has one for each peer, and any
/// other worker one for all.
class tag_inbox {
 public:
  explicit tag_inbox(polled_worker& worker) noexcept : worker_(worker) {}
  ~tag_inbox() { clear(); }

  /// Takes a tag that came as an active message. Runs inside UCX's handler, and gives what that must return.
  [[nodiscard]] ucs_status_t receive(peer_link& sender, const arrival& message);
  /// Makes the entry for a message that still belongs to UCX. If that throws, it stays there.
  [[nodiscard]] ref<queued_tag> prepare(tag_t tag, const arrival& message, peer_link* sender);
  void add(queued_tag& arrived) noexcept;

  /// Serves `receiver` with the oldest message that suits it, and tells whether there was one.
  [[nodiscard]] bool try_serve(posted_receive& receiver) noexcept;
  /// Makes one wait for which that has failed.
  void enlist(posted_receive& receiver) noexcept;
  /// Serves a receiver that has been given its `claimed` message.
  void serve_claim(posted_receive& receiver) noexcept;
  [[nodiscard]] std::optional<tag_info> find(tag_t tag, tag_t mask) noexcept;

  void put_back(ref<queued_tag> claimed) noexcept;
  /// For the message's fetch or pull, which has ended.
  void on_fetched(queued_tag& fetched, status outcome) noexcept;
  static void drop(queued_tag& unwanted, status why = {}) noexcept;

  /// `visit` may drop the message that it is given.
  void for_each_unread(std::invocable<queued_tag&> auto visit) {
    for (queued_tag& each : unread_) visit(each);
  }
  void fail_waiters(status why) noexcept;
  void clear() noexcept;
  [[nodiscard]] bool has_waiters() const noexcept { return !receivers_.empty(); }
  [[nodiscard]] bool idle() const noexcept { return receivers_.empty() && unread_.empty(); }
  void list_waits(std::vector<std::string_view>& names) const;

 private:
  /// Fails if the payload is still with the sender, and can no longer be had.
  [[nodiscard]] status why_stranded(const queued_tag& queued) const noexcept;
  [[nodiscard]] queued_tag* oldest_unread(tag_t tag, tag_t mask) noexcept;
  [[nodiscard]] posted_receive* oldest_receiver(tag_t tag) noexcept;
  /// Passes `message` to those who wait, and tells whether it is still to be had.
  [[nodiscard]] bool offer(queued_tag& message) noexcept;
  /// These give false only if the message turns out to be lost, and `receiver` should have another.
  [[nodiscard]] bool serve(posted_receive& receiver, queued_tag& message) noexcept;
  [[nodiscard]] bool deliver(posted_receive& receiver, queued_tag& message) noexcept;
  [[nodiscard]] bool fetch_for(posted_receive& receiver, queued_tag& message) noexcept;
  [[nodiscard]] bool needs_tag_fetch(const posted_receive& receiver,
                                     const queued_tag& message) const noexcept;
  void await_fetch(posted_receive& receiver, queued_tag& message) noexcept;

  polled_worker& worker_;
  list<queued_tag> unread_;  // It holds a reference to each.
  tag_buckets<queued_tag> unread_by_tag_;
  list<posted_receive> receivers_;
  list<posted_receive> fetching_receivers_;
  tag_buckets<posted_receive> exact_receivers_;
  list<posted_receive, posted_receive> masked_receivers_;
  std::uint64_t next_order_ = 0;
};

}  // namespace coucx::detail
