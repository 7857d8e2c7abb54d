#pragma once

#include <ucp/api/ucp.h>

#include <span>
#include <vector>

#include "coucx/base/buffer.hpp"
#include "coucx/core/detail/wire/worker_profile.hpp"

namespace coucx {

/// What another worker needs to reach a worker. A plain value: copy it, and send it by any means.
/// @ingroup handles
class address {
 public:
  /// An empty address, which reaches nothing.
  address() = default;

  /// Reads what serialise() wrote. Throws errc::malformed if it is damaged, and errc::incompatible if
  /// another protocol version wrote it.
  [[nodiscard]] static address parse(const_buffer bytes);

  /// Wraps the `ucp_address_t` of a plain UCP peer, to which coucx then sends nothing of its own.
  /// The bytes cannot be checked, and UCX crashes on damaged ones.
  [[nodiscard]] static address from_native(const_buffer bytes);

  /// The address with a version, a length and a checksum.
  [[nodiscard]] std::vector<std::byte> serialise() const;

  /// The `ucp_address_t` bytes to give to a plain UCP peer.
  [[nodiscard]] std::span<const std::byte> native_bytes() const noexcept {
    return everywhere_.empty() ? network_ : everywhere_;
  }
  /// native_bytes() as UCX's type.
  [[nodiscard]] const ucp_address_t* native_handle() const noexcept {
    return reinterpret_cast<const ucp_address_t*>(native_bytes().data());
  }
  /// Whether it reaches nothing.
  [[nodiscard]] bool empty() const noexcept { return native_bytes().empty(); }

  /// @cond
  address(const detail::worker_profile& profile, std::vector<std::byte> network,
          std::vector<std::byte> everywhere)
      : profile_(profile), network_(std::move(network)), everywhere_(std::move(everywhere)) {}
  [[nodiscard]] const ucp_address_t* native_for(bool with_shared_memory) const noexcept {
    return with_shared_memory ? native_handle() : reinterpret_cast<const ucp_address_t*>(network_.data());
  }
  [[nodiscard]] const detail::worker_profile& profile() const noexcept { return profile_; }
  [[nodiscard]] detail::worker_profile& profile() noexcept { return profile_; }
  /// @endcond

 private:
  detail::worker_profile profile_;
  std::vector<std::byte> network_;
  std::vector<std::byte> everywhere_;  // With shared memory; only from a worker that may use it.
};

}  // namespace coucx
