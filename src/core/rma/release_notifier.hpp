#pragma once

#include <unordered_set>

#include "coucx/core/detail/wire/sending_link.hpp"

namespace coucx::detail {

/// Tells one peer of the release of each region that it accesses natively. A card that meets a released
/// region ends the connection, so the peer must not try.
class release_notifier final : public release_watcher, public std::enable_shared_from_this<release_notifier> {
 public:
  explicit release_notifier(sending_link& link) noexcept : link_(&link), loop_(link.loop->weak_from_this()) {}

  void watch(std::uint64_t key);
  /// Must precede the end of the link. Another thread may keep this object for a moment longer.
  void stop() noexcept;

 private:
  void on_released(std::uint64_t key) noexcept override;
  void report(std::uint64_t key, bool live) noexcept;

  sending_link* link_;
  const std::weak_ptr<reactor> loop_;
  std::unordered_set<std::uint64_t> watched_;
};

}  // namespace coucx::detail
