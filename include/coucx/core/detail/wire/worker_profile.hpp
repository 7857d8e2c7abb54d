#pragma once

#include <cstdint>

#include "coucx/core/context_options.hpp"
#include "coucx/core/detail/memory/process_id.hpp"
#include "coucx/core/detail/ucx/transport_context.hpp"

namespace coucx::detail {

enum class worker_role : std::uint8_t {
  one_peer,    // Whatever arrives is from that peer, so UCX can match its tags.
  many_peers,  // The user's. It matches tags from any sender.
  network,     // The loop's. Each of its connections matches its own tags.
};

/// What a worker tells its peers about itself.
struct worker_profile {
  std::uint64_t id = 0;  // Zero for a plain UCP peer, of which nothing else is known.
  process_id process;
  transport_settings transport;
  std::uint8_t ucx_major = 0;
  std::uint8_t ucx_minor = 0;
  feature features = feature::all;
  std::uint8_t flags = 0;

  static constexpr std::uint8_t one_peer = 1;
  static constexpr std::uint8_t shared_fate = 2;
  static constexpr std::uint8_t network = 4;
  static constexpr std::uint8_t beacon = 8;     // See peer_monitor::make_beacon().
  static constexpr unsigned context_shift = 4;  // The remaining bits are its context_kind.
  /// It tells which of a region's remote keys reaches it through this worker.
  [[nodiscard]] context_kind context() const noexcept {
    return static_cast<context_kind>(flags >> context_shift);
  }
  [[nodiscard]] bool has(std::uint8_t flag) const noexcept { return (flags & flag) != 0; }
  [[nodiscard]] bool may_share_memory() const noexcept { return has(one_peer | shared_fate); }
};

}  // namespace coucx::detail
