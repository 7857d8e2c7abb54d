#pragma once

#include <vector>

#include "coucx/core/local_memory.hpp"
#include "coucx/core/remote_memory.hpp"

namespace coucx {

/// The descriptors of many regions, in order. A plain value: copy it, and send it by any means.
/// @ingroup memory
class memory_catalog {
 public:
  /// Describes no regions.
  memory_catalog() = default;
  /// Describes each local_memory of `regions`.
  template <std::ranges::input_range Regions>
    requires std::convertible_to<std::ranges::range_reference_t<Regions>, const local_memory&>
  explicit memory_catalog(Regions&& regions) {
    for (const local_memory& each : std::forward<Regions>(regions)) descriptors.push_back(each.descriptor());
  }

  /// Reads what serialise() wrote. It throws as memory_descriptor::parse() does.
  [[nodiscard]] static memory_catalog parse(const_buffer bytes);
  /// The catalog with a version, lengths and checksums.
  [[nodiscard]] std::vector<std::byte> serialise() const;
  /// Prepares access to every region, which `through`'s peer owns. Throws if the endpoint has ended.
  [[nodiscard]] std::vector<remote_memory> import(endpoint& through) const;

  /// One for each region.
  std::vector<memory_descriptor> descriptors;
};

}  // namespace coucx
