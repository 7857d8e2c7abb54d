#pragma once

#include <cstdint>

namespace coucx::detail {

/// Never zero.
[[nodiscard]] std::uint64_t random_id();

/// Names a process. `host` covers the boot and the pid namespace, within which `pid` has a meaning.
struct process_id {
  std::uint32_t host = 0;
  std::uint32_t pid = 0;

  [[nodiscard]] static process_id self();
  [[nodiscard]] static std::uint32_t own_host();
  [[nodiscard]] bool is_local() const { return host == own_host(); }
};

}  // namespace coucx::detail
