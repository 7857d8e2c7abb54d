#pragma once

#include <ucp/api/ucp.h>

#include <concepts>
#include <unordered_map>

namespace coucx::detail {

class peer_link;

/// Tells which link each of a worker's UCX endpoints belongs to.
class link_table {
 public:
  explicit link_table(bool for_one_peer) noexcept : one_peer(for_one_peer) {}

  void add(ucp_ep_h native, peer_link& link) {
    links_.emplace(native, &link);
    if (one_peer) first_ = sole_ = &link;
  }
  void remove(ucp_ep_h native) noexcept {
    if (links_.erase(native) != 0) sole_ = nullptr;
  }

  /// The sender of a message, which names its endpoint only if the worker serves several peers.
  [[nodiscard]] peer_link* find(ucp_ep_h native) const noexcept {
    if (one_peer) return sole_;
    const auto found = links_.find(native);
    return found != links_.end() ? found->second : nullptr;
  }
  void for_each(std::invocable<peer_link&> auto visit) const {
    for (const auto& [native, link] : links_) visit(*link);
  }

  [[nodiscard]] peer_link* any() const noexcept { return links_.empty() ? nullptr : links_.begin()->second; }

  [[nodiscard]] std::size_t size() const noexcept { return links_.size(); }
  /// The link of a worker for one peer, until that has ended.
  [[nodiscard]] peer_link* sole() const noexcept { return sole_; }
  /// Whether `link` is or was that one.
  [[nodiscard]] bool is_for(const peer_link& link) const noexcept { return first_ == &link; }
  /// Whether a worker for one peer has had its link.
  [[nodiscard]] bool used_up() const noexcept { return first_ != nullptr; }

  const bool one_peer;

 private:
  peer_link* sole_ = nullptr;
  const void* first_ = nullptr;
  std::unordered_map<ucp_ep_h, peer_link*> links_;
};

}  // namespace coucx::detail
