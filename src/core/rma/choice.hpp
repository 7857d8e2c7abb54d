#pragma once

#include "coucx/base/buffer.hpp"
#include "coucx/core/detail/wire/path.hpp"
#include "coucx/core/rma.hpp"

namespace coucx::detail {

/// What decides how a region that is not mapped is reached.
struct rma_facts {
  memory_type type = memory_type::host;
  bool can_serve = true;  // Whether its owner is coucx.
  bool has_key = true;    // Whether its descriptor has one for the owner's worker.
  bool is_allocated = false;
  bool shared_fate = false;
};

struct rma_choice {
  rma_path path = rma_path::served;
  rma_path atomic_path = rma_path::served;
  bool between_devices = false;

  bool operator==(const rma_choice&) const = default;
};

[[nodiscard]] inline rma_choice choose_rma(const path& way, const rma_facts& region) noexcept {
  if (!region.can_serve) return {rma_path::native, rma_path::native};
  if (!region.has_key) return {};
  // UCX's software emulation checks no bounds, and aborts the target when a requester dies.
  if (!region.shared_fate && !way.one_sided) {
    const bool by_ipc = way.cuda_ipc && region.type == memory_type::cuda;
    return {by_ipc ? rma_path::native : rma_path::served, rma_path::served, by_ipc};
  }
  // A network card's atomics are not atomic with a CPU's, which any mapped or served peer would use.
  const bool cpu_atomics = region.type == memory_type::host && (!region.shared_fate || region.is_allocated);
  return {rma_path::native, cpu_atomics ? rma_path::served : rma_path::native};
}

}  // namespace coucx::detail
