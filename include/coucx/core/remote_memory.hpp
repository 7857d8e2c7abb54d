#pragma once

#include <memory>
#include <span>

#include "coucx/core/detail/rma/remote_region.hpp"
#include "coucx/core/local_memory.hpp"

namespace coucx {

class endpoint;

/// A peer's region, as reached through one endpoint. Accesses name an offset within it.
/// @ingroup memory
class remote_memory {
 public:
  /// No memory.
  remote_memory() = default;
  /// Prepares access to the region that `through`'s peer has described. Throws if the endpoint has ended.
  /// Doing so again for the same region is nearly free.
  remote_memory(endpoint& through, const memory_descriptor& descriptor);
  /// Leaves the source empty.
  remote_memory(remote_memory&&) noexcept = default;
  /// Leaves the source empty.
  remote_memory& operator=(remote_memory&&) noexcept = default;
  ~remote_memory() = default;

  /// The length in bytes.
  [[nodiscard]] std::size_t size() const noexcept { return state_ ? state_->bounds.size : 0; }
  /// What the owner allows.
  [[nodiscard]] access rights() const noexcept { return state_ ? state_->bounds.rights : access::none; }
  /// How puts and gets travel.
  [[nodiscard]] rma_path path() const noexcept { return state_ ? state_->path : rma_path::served; }

  /// The peer's memory itself, if the path is mapped and the region readable; otherwise empty.
  /// It stays addressable for as long as this object lives, but is meaningless once the owner releases it.
  [[nodiscard]] std::span<const std::byte> view() const noexcept { return mapped(access::read); }
  /// Like view(), for a region that is also writable.
  [[nodiscard]] std::span<std::byte> mutable_view() const noexcept { return mapped(access::read_write); }

  /// UCX's remote key; null unless the path is native and the endpoint open.
  [[nodiscard]] ucp_rkey_h native_handle() const noexcept { return state_ ? state_->rkey.get() : nullptr; }

  /// @cond
  [[nodiscard]] detail::remote_region* state() const noexcept { return state_.get(); }
  /// @endcond

 private:
  [[nodiscard]] std::span<std::byte> mapped(access wanted) const noexcept {
    if (!state_ || !state_->mapping || state_->bounds.check(0, 0, wanted).failed()) return {};
    return {state_->mapping->data(), size()};
  }

  detail::ref<detail::remote_region> state_;
};

}  // namespace coucx
