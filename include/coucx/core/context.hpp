#pragma once

#include <ucp/api/ucp.h>

#include <memory>
#include <string>

#include "coucx/core/config.hpp"
#include "coucx/core/context_options.hpp"
#include "coucx/core/detail/memory/context_state.hpp"

namespace coucx {

/// UCX's view of this machine's transports, and the owner of registered memory. Most programs make one.
/// @ingroup handles
class context {
 public:
  /// Uses the environment's settings.
  explicit context(const context_options& options = {}) : context(config(), options) {}
  /// Uses `settings`. Throws if they leave UCX without a transport.
  explicit context(config settings, const context_options& options = {});
  /// Leaves the source empty.
  context(context&&) noexcept = default;
  /// Leaves the source empty.
  context& operator=(context&&) noexcept = default;
  ~context() = default;

  /// The options that it was made with.
  [[nodiscard]] const context_options& options() const { return state()->options; }
  /// UCX's description of the devices and transports.
  [[nodiscard]] std::string to_string() const;
  /// UCX's handle for the workers that serve many peers; null once moved from. Other workers each come from a
  /// UCP context with fewer transports.
  [[nodiscard]] ucp_context_h native_handle() const noexcept;

  /// @cond
  explicit context(std::shared_ptr<detail::context_state> state) noexcept : state_(std::move(state)) {}
  [[nodiscard]] const std::shared_ptr<detail::context_state>& state() const {
    if (!state_) detail::raise(errc::invalid_handle, "context");
    return state_;
  }
  /// @endcond

 private:
  std::shared_ptr<detail::context_state> state_;
};

/// The version of the UCX library in use, such as "1.22.0".
/// @ingroup handles
[[nodiscard]] std::string ucx_version();

}  // namespace coucx
