#pragma once

#include <unordered_map>

#include "coucx/core/detail/wire/sending_link.hpp"

namespace coucx::detail {

/// What we know of one of the peer's regions.
struct region_news final : counted {
  enum class stage : std::uint8_t {
    asked,    // The owner's loop has yet to answer, so a release could go unreported.
    watched,  // It is live until we hear otherwise.
    released,
  };

  stage now = stage::asked;
  clock::time_point trusted_until;  // While it is only asked for: when to look at its slot again.
};

/// The regions of the peer's that a connection accesses natively. See release_notifier for the other end.
class watched_regions {
 public:
  /// Asks the peer, unless that has been done.
  [[nodiscard]] ref<region_news> watch(sending_link& link, std::uint64_t key);
  /// Runs inside UCX's handler.
  void on_frame(const region_frame& frame) noexcept;

 private:
  std::unordered_map<std::uint64_t, ref<region_news>> live_;
};

}  // namespace coucx::detail
