#pragma once

#include "coucx/core/detail/rma/access_request.hpp"
#include "coucx/core/detail/rma/remote_region.hpp"

namespace coucx::detail {

/// Performs an access that has been checked. A put reads `from`; a get writes `into`.
[[nodiscard, gnu::always_inline]] inline status access_mapped(remote_region& target,
                                                              const access_request& what,
                                                              const const_buffer& from,
                                                              const mutable_buffer& into,
                                                              std::uint64_t& old_value) noexcept {
  std::byte* place = target.mapping->data() + what.offset;
  status outcome;
  if (what.kind == access_request::type::atomic) {
    old_value = apply_atomic(place, what);
    return outcome;
  }
  if (what.kind == access_request::type::put) {
    outcome = target.link->context->copy({place, from.size()}, from);
    std::atomic_thread_fence(std::memory_order_release);
  } else {
    outcome = target.link->context->copy(into, {place, into.size()});
    std::atomic_thread_fence(std::memory_order_acquire);
  }
  return target.mapping->live() ? outcome : errc::region_released;
}

}  // namespace coucx::detail
