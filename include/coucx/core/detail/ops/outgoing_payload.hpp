#pragma once

#include <optional>

#include "coucx/core/detail/ops/iov_list.hpp"
#include "coucx/core/detail/wire/sending_link.hpp"

namespace coucx::detail {

/// What a send reads, in the form that suits its link: as it was given, as a list, or joined in a copy.
class outgoing_payload {
 public:
  /// `header_size` counts towards UCX's thresholds.
  [[nodiscard]] status prepare(const sending_link& link, std::span<const const_buffer> pieces,
                               std::size_t header_size = 0, bool must_copy = false);

  /// Empty if it is a list.
  [[nodiscard]] const const_buffer& whole() const noexcept { return whole_; }
  /// Gives what submit() takes.
  [[nodiscard]] const const_buffer& describe(ucp_request_param_t& param) const noexcept;

 private:
  /// Registers `piece` for this send, unless it has been. False if a card cannot read it.
  [[nodiscard]] bool offer_to_card(const sending_link& link, const_buffer& piece);

  const_buffer whole_;
  std::optional<iov_list> list_;
  const_buffer elements_;
  block copy_;
  region::pin registered_;
};

}  // namespace coucx::detail
