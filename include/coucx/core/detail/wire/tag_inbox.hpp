#pragma once

#include <optional>

#include "coucx/core/detail/wire/inbound.hpp"
#include "coucx/core/detail/wire/tag_buckets.hpp"

namespace coucx::detail {

class peer_link;

/// A receive that waits in a tag_inbox.
class posted_receive : public list_hook<posted_receive>, public list_hook<> {
 public:
  /// One of these is called once, and perhaps inside UCX's handler. `rendezvous` is UCX's descriptor.
  virtual void take_payload(tag_info found, const std::byte* payload) noexcept = 0;
  virtual void fetch_payload(tag_info found, void* rendezvous) noexcept = 0;
  virtual void go_without(status why) noexcept = 0;

  [[nodiscard]] bool posted() const noexcept { return list_hook<>::linked(); }
  void unpost() noexcept {
    list_hook<posted_receive>::unlink();
    list_hook<>::unlink();
  }

  tag_t tag = 0;
  tag_t mask = 0;
  std::size_t capacity = 0;
  std::uint64_t order = 0;

 protected:
  ~posted_receive() = default;
};

/// Matches one peer's tags with receives, by the same rules as UCX, which cannot name a tag's sender.
class tag_inbox {
 public:
  explicit tag_inbox(peer_link& owner) noexcept : owner_(owner) {}
  ~tag_inbox() { clear(); }

  /// Runs inside UCX's handler, and gives what that must return.
  [[nodiscard]] ucs_status_t receive(const arrival& message);
  /// Matches `receiver` with the oldest message that suits it, or makes it wait.
  void post(posted_receive& receiver) noexcept;
  [[nodiscard]] std::optional<tag_info> find(tag_t tag, tag_t mask) noexcept;

  void fail_waiters(status why) noexcept;
  void clear() noexcept;
  void list_waits(std::vector<std::string_view>& names) const;

  wait_list arrived;  // Probes wait here.

 private:
  struct unread : list_hook<unread>, list_hook<>, recycled {
    tag_t tag = 0;
    ref<inbound> message;
  };

  [[nodiscard]] unread* oldest_unread(tag_t tag, tag_t mask) noexcept;
  [[nodiscard]] posted_receive* oldest_receiver(tag_t tag) noexcept;
  /// Accounts for the message, and tells whether its payload is wanted. If not, `receiver` has been ended.
  [[nodiscard]] bool match(posted_receive& receiver, tag_info found, bool announced) noexcept;

  peer_link& owner_;
  list<unread> unread_;
  tag_buckets<unread> unread_by_tag_;
  list<posted_receive> receivers_;
  tag_buckets<posted_receive> exact_receivers_;
  list<posted_receive, posted_receive> masked_receivers_;
  std::uint64_t posted_ = 0;
};

}  // namespace coucx::detail
