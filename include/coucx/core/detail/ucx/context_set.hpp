#pragma once

#include <list>
#include <mutex>

#include "coucx/core/config.hpp"
#include "coucx/core/context_options.hpp"
#include "coucx/core/detail/ucx/transport_context.hpp"

namespace coucx::detail {

/// The UCP contexts behind one coucx::context. Each is made when first needed, and takes its share of the
/// transports that the user's settings leave. Thread-safe.
class context_set {
 public:
  context_set(config chosen, const context_options& options);

  /// Throws if UCX cannot make it.
  [[nodiscard]] const transport_context& get(context_purpose purpose);
  [[nodiscard]] const transport_context& general() { return get({}); }
  /// Whether one of that kind has been made.
  [[nodiscard]] bool has(context_kind kind);

  [[nodiscard]] const hardware& needs() const noexcept { return needs_; }
  /// Whether there are transports for same_host, rdma or tcp.
  [[nodiscard]] bool offers(context_kind kind) const noexcept;
  [[nodiscard]] bool can_be_wide() const noexcept { return can_be_wide_; }

 private:
  [[nodiscard]] transport_context make(context_purpose purpose) const;

  const context_options options_;
  const config chosen_;
  const bool can_be_wide_;
  const bool devices_are_chosen_;
  std::vector<transport_resource> available_;
  hardware needs_;
  std::mutex mutex_;
  std::list<transport_context> made_;
};

}  // namespace coucx::detail
