#pragma once

#include "coucx/core/detail/rma/served_calls.hpp"
#include "coucx/core/detail/rma/watched_regions.hpp"
#include "coucx/core/detail/wire/peer_link.hpp"

namespace coucx::detail {

/// What is behind a remote_memory.
struct remote_region final : counted, recycled, list_hook<> {
  void drop_keys() noexcept {
    rkey.reset();
    board_key.reset();
  }

  /// Why no access can succeed now.
  [[nodiscard, gnu::always_inline]] status obstacle(const peer_link& through, feature wanted) const noexcept {
    if (link.get() != &through) return errc::invalid_handle;
    if (through.state().failed()) return through.state();
    if (!through.supports(wanted)) return errc::feature_disabled;
    return !mapping || mapping->live() ? status() : errc::region_released;
  }

  ref<peer_link> link;
  served_calls* calls = nullptr;  // The link's.
  extent bounds;
  std::uint64_t key = 0;
  ref<detail::mapping> mapping;
  bool can_be_served = false;
  /// For reading it through the kernel: where the owner shows its key. Zero if that cannot be done.
  std::uint64_t live_cell = 0;
  std::uint32_t owner = 0;  // Its process.
  rma_path path = rma_path::served;
  rma_path atomic_path = rma_path::served;

  // For the native path.
  rkey_handle rkey;
  bool between_devices =
      false;              // It takes only local memory that is on a GPU too. Other accesses are served.
  ref<region_news> news;  // Empty for a plain peer's region.
  rkey_handle board_key;  // See liveness_board.
  std::uint64_t slot_address = 0;
};

}  // namespace coucx::detail
