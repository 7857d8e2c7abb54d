#pragma once

#include <ucp/api/ucp.h>

#include <memory>
#include <string>

#include "coucx/core/config.hpp"
#include "coucx/core/detail/memory/region_table.hpp"
#include "coucx/core/detail/ucx/settings.hpp"
#include "coucx/io/clock.hpp"
#include "coucx/io/detail/descriptor.hpp"

namespace coucx {

/// Families of operations, combined with `|`.
/// @ingroup handles
enum class feature : std::uint8_t {
  tag = 1,      ///< Tagged messages.
  stream = 2,   ///< Byte streams.
  am = 4,       ///< Active messages, channels and RPC.
  rma = 8,      ///< Put and get.
  atomic = 16,  ///< Remote atomics.
  all = 31,     ///< Everything.
};

/// The union of two sets of features.
/// @ingroup handles
[[nodiscard]] constexpr feature operator|(feature left, feature right) noexcept {
  return static_cast<feature>(static_cast<unsigned>(left) | static_cast<unsigned>(right));
}

/// Settings of a context.
/// @ingroup handles
struct context_options {
  /// Using anything else, here or against this process, fails with errc::feature_disabled.
  feature features = feature::all;
  /// Whether workers on several threads may use the context.
  bool shared_between_threads = true;
  /// For jobs whose processes die together: UCX's own settings, and no handling of peer failure.
  bool shared_fate = false;
  /// The most memory that one peer's unread messages may take; at least 4 MiB.
  std::size_t receive_limit = std::size_t{64} << 20;
  /// The largest message for which coucx allocates the receive buffer.
  std::size_t max_message_size = std::size_t{1} << 30;
  /// How long a cancelled transfer may go on before its endpoint is aborted.
  duration cancel_grace = std::chrono::milliseconds(200);
};

namespace detail {

constexpr bool includes(feature set, feature wanted) noexcept {
  return (static_cast<unsigned>(set) & static_cast<unsigned>(wanted)) != 0;
}

class device_copier;

class context_state : public std::enable_shared_from_this<context_state> {
 public:
  context_state(config settings, const context_options& chosen);
  ~context_state();

  /// Copies with the CPU if both sides are host memory, and otherwise through UCX.
  [[gnu::always_inline]] status copy(const mutable_buffer& to, const const_buffer& from) noexcept {
    if (!to.on_host() || !from.on_host()) [[unlikely]]
      return copy_through_ucx(to, from);
    copy_host(to.data(), from.data(), from.size());
    return {};
  }
  status copy_through_ucx(mutable_buffer to, const_buffer from) noexcept;

  ucp_context_h native = nullptr;
  const context_options options;
  const fork_mark origin;
  transport_settings transport;  // Before a worker's segments are chosen.
  tcp_segments widest_segments = tcp_segments::as_configured;
  std::size_t self_registered = SIZE_MAX;  // See least_self_registered().
  std::string shm_directory;               // Empty unless workers keep their queues in files.
  region_table regions;

 private:
  std::mutex copier_mutex_;
  std::unique_ptr<device_copier> copier_;
};

/// Joins `pieces` in host memory at `to`.
[[nodiscard]] status gather(context_state& copier, std::span<const const_buffer> pieces,
                            std::byte* to) noexcept;
/// Spreads `from` over `pieces`, seen as one buffer, starting at `offset`. What does not fit is left out.
[[nodiscard]] status scatter(context_state& copier, const_buffer from, std::span<const mutable_buffer> pieces,
                             std::size_t offset = 0) noexcept;

}  // namespace detail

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
  /// UCX's handle; null once moved from.
  [[nodiscard]] ucp_context_h native_handle() const noexcept { return state_ ? state_->native : nullptr; }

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
