#include "coucx/core/detail/wire/control.hpp"

namespace coucx::detail {

std::optional<control_frame> parse_control(const_buffer header, std::size_t payload_size) noexcept {
  const bool bare = payload_size == 0;
  const overloaded is_valid{
      [](const hello_frame&) { return true; },
      [](const put_frame&) { return true; },
      [&](const list_frame&) { return !bare && payload_size % sizeof(list_entry) == 0; },
      [&](const piece_frame& piece) { return bare == (piece.fault != 0); },
      [&](const header_frame&) { return payload_size <= max_user_header; },
      [&](const credit_frame& credit) {
        return bare && static_cast<std::size_t>(credit.which) < family_count;
      },
      [&](const atomic_frame& atomic) {
        return bare && (atomic.width == 4 || atomic.width == 8) &&
               atomic.operation <= atomic_kind::compare_swap;
      },
      [&](const answer_frame& answer) { return bare || payload_size == answer.size; },
      [&](const auto&) { return bare; }};
  const auto frame = read_frame<control_frame>(header);
  return frame && std::visit(is_valid, *frame) ? frame : std::nullopt;
}

}  // namespace coucx::detail
