#pragma once

#include <map>

#include "coucx/base/detail/ref.hpp"
#include "coucx/core/detail/memory/shared_segment.hpp"

namespace coucx::detail {

/// A peer's segment, which stays mapped for as long as anything refers to it.
struct mapping final : counted, shared_segment {
  explicit mapping(shared_segment attached) noexcept : shared_segment(std::move(attached)) {}
};

/// The segments of one peer that were mapped lately. Mapping one again would also fault its pages in again.
class mapping_cache {
 public:
  /// Null if `name` cannot be mapped from here.
  [[nodiscard]] ref<mapping> get(const segment_name& name, bool writable);
  void clear() noexcept { all_.clear(); }

 private:
  std::map<std::pair<std::uint64_t, bool>, ref<mapping>> all_;  // By key, and whether it is writable.
};

}  // namespace coucx::detail
