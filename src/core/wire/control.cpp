#include "coucx/core/detail/wire/control.hpp"

namespace coucx::detail {

std::optional<control> control::parse(const_buffer header, std::size_t payload_size) noexcept {
  if (header.size() != short_size && header.size() != sizeof(control)) return std::nullopt;
  control parsed;
  std::memcpy(static_cast<void*>(&parsed), header.data(), header.size());
  bool valid = false;
  switch (parsed.kind) {
    case type::hello:
    case type::put:
      valid = true;
      break;
    case type::credit:
      valid = payload_size == 0 && parsed.variant < family_count;
      break;
    case type::close:
    case type::closed:
    case type::reset:
    case type::get:
    case type::ping:
      valid = payload_size == 0;
      break;
    case type::atomic:
      valid = payload_size == 0 && (parsed.size == 4 || parsed.size == 8) &&
              parsed.variant <= static_cast<std::uint8_t>(atomic_kind::compare_swap);
      break;
    case type::answer:
      valid = payload_size == 0 || payload_size == parsed.size;
      break;
  }
  return valid ? std::optional(parsed) : std::nullopt;
}

status locate(const control& request, std::size_t payload_size, const extent& target,
              mutable_buffer& bytes) noexcept {
  std::uint64_t position = 0;
  std::uint64_t size = request.size;
  // Every piece checks the whole access, so one that overruns writes nothing at all.
  status fault = request.check(target);
  if (request.kind == control::type::atomic) {
    if (fault.ok() && target.type != memory_type::host) fault = errc::invalid_argument;
  } else {
    position = request.first;
    if (request.kind == control::type::put) size = payload_size;
    if (fault.ok()) fault = extent{.size = request.second}.check(position, size, access::none);
  }
  if (fault.ok())
    bytes = {reinterpret_cast<void*>(target.address + request.offset + position), size, target.type};
  return fault;
}

}  // namespace coucx::detail
