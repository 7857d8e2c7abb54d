#pragma once

#include <ucp/api/ucp.h>

namespace coucx::detail {

/// A datatype whose bytes UCX reaches through `calls`, and whose state needs no cleaning up.
[[nodiscard]] inline ucp_datatype_t make_datatype(ucp_generic_dt_ops_t calls) noexcept {
  calls.finish = [](void* /*state*/) {};
  ucp_datatype_t made = 0;
  ucp_dt_create_generic(&calls, nullptr, &made);
  return made;
}

}  // namespace coucx::detail
