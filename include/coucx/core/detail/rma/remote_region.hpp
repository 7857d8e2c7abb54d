#pragma once

#include "coucx/core/detail/connection/connection.hpp"

namespace coucx::detail {

struct remote_region final : counted, attachment {
  ~remote_region() override { on_teardown(); }
  void on_teardown() noexcept override;

  /// Why no access can succeed now.
  [[nodiscard, gnu::always_inline]] status obstacle(const connection& through,
                                                    feature wanted) const noexcept {
    if (endpoint.get() != &through) return errc::invalid_handle;
    if (through.state.failed()) return through.state;
    if (!through.supports(wanted)) return errc::feature_disabled;
    return !mapping || mapping.live() ? status() : errc::region_released;
  }

  ref<connection> endpoint;
  extent bounds;
  std::uint64_t key = 0;
  shared_segment mapping;
  ucp_rkey_h rkey = nullptr;
  rma_path path = rma_path::served;
  rma_path atomic_path = rma_path::served;
};

}  // namespace coucx::detail
