#include "coucx/msg/detail/frame.hpp"

namespace coucx::detail {

std::optional<frame> frame::parse(const_buffer header, std::size_t payload_size) noexcept {
  frame parsed;
  if (header.size() < offsetof(frame, first) || header.size() > sizeof(frame)) return std::nullopt;
  std::memcpy(static_cast<void*>(&parsed), header.data(), header.size());
  bool valid = parsed.kind <= type::repaid && (payload_size != 0) == (parsed.kind == type::single);
  if (parsed.kind == type::loan) {
    valid = valid && parsed.first != 0 &&
            extent{.size = parsed.segment.size}.check(parsed.second, parsed.first, access::none).ok();
  }
  return valid ? std::optional(parsed) : std::nullopt;
}

}  // namespace coucx::detail
