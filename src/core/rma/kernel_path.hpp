#pragma once

#include <optional>

#include "core/rma/block_run.hpp"

namespace coucx::detail {

// Gets of a same-host peer's heap memory, which the kernel copies without the owner's help. There are no such
// puts, since a release could not stop one that had begun.

inline constexpr std::size_t most_runs_in_one_read = 128;

[[nodiscard]] inline bool kernel_can_read(const remote_region& target, const mutable_buffer& into) noexcept {
  return target.live_cell != 0 && cpu_may_touch(into);
}

/// Gives nothing if the kernel refuses, after which kernel_can_read() is false for these regions.
[[nodiscard]] std::optional<status> read_through_kernel(std::span<const block_run> runs) noexcept;

}  // namespace coucx::detail
