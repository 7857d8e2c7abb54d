#pragma once

#include <algorithm>
#include <vector>

#include "coucx/base/detail/recycler.hpp"
#include "coucx/core/detail/wire/control.hpp"

namespace coucx::detail {

/// The headers that have come ahead of their messages. Unless those take several rails, there is one at most.
class early_headers {
 public:
  struct entry {
    header_frame frame;
    block header;
  };

  /// False if there are more than any sender could have in flight.
  [[nodiscard]] bool add(const header_frame& frame, const_buffer header) {
    entries_.push_back({frame, block(header)});
    return entries_.size() <= 4096;
  }

  [[nodiscard]] std::optional<entry> take(const_buffer sequence) noexcept {
    const auto found = std::ranges::find(entries_, as_text(sequence), [](const entry& each) {
      return as_text(bytes_of(each.frame.sequence));
    });
    if (found == entries_.end()) return std::nullopt;
    entry taken = std::move(*found);
    entries_.erase(found);
    return taken;
  }

 private:
  std::vector<entry> entries_;
};

}  // namespace coucx::detail
