#include "coucx/msg/detail/frame.hpp"

namespace coucx::detail {

std::optional<channel_frame> parse_channel_frame(const_buffer header, std::size_t payload_size) noexcept {
  const auto frame = read_frame<channel_frame>(header);
  if (!frame || (payload_size != 0) != std::holds_alternative<large_frame>(*frame)) return std::nullopt;
  const auto* loan = std::get_if<loan_frame>(&*frame);
  const bool valid = loan == nullptr ||
                     (loan->size != 0 &&
                      extent{.size = loan->segment.size}.check(loan->offset, loan->size, access::none).ok());
  return valid ? frame : std::nullopt;
}

}  // namespace coucx::detail
