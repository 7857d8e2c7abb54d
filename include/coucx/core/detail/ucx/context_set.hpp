#pragma once

#include <list>
#include <mutex>

#include "coucx/core/config.hpp"
#include "coucx/core/context_options.hpp"
#include "coucx/core/detail/ucx/transport_context.hpp"

namespace coucx::detail {

/// The UCP contexts behind one coucx::context. The general one shows which transports the user's settings
/// leave, and the others, each made when first needed, take their share of those. Thread-safe.
class context_set {
 public:
  context_set(config chosen, const context_options& options);

  [[nodiscard]] const transport_context& general() const noexcept { return general_; }
  /// Throws if UCX cannot make it.
  [[nodiscard]] const transport_context& get(context_purpose purpose);

  /// Whether there are transports for same_host, rdma or tcp.
  [[nodiscard]] bool offers(context_kind kind) const noexcept;
  [[nodiscard]] bool can_be_wide() const noexcept { return can_be_wide_; }

 private:
  [[nodiscard]] transport_context make(config settings, context_purpose purpose) const;

  const context_options options_;
  const config chosen_;
  const bool can_be_wide_;
  const bool devices_are_chosen_;
  const transport_context general_;
  std::mutex mutex_;
  std::list<transport_context> others_;
};

}  // namespace coucx::detail
