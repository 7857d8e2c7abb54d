#pragma once

#include <optional>

#include "coucx/core/detail/memory/pool_state.hpp"
#include "coucx/core/pool_options.hpp"
#include "coucx/core/pooled_buffer.hpp"

namespace coucx {

/// Registered memory in power-of-two size classes, for use on one thread.
///
/// A request takes the smallest class that fits, in constant time. At the limit, wholly unused chunks
/// of other classes are freed first. Destroying the pool cancels those who wait.
/// @ingroup memory
class buffer_pool {
 public:
  /// Allocates nothing yet. Throws errc::invalid_argument for unusable options.
  explicit buffer_pool(const context& ucx, const pool_options& options = {});

  /// Gives a pooled_buffer of `size` bytes. At the limit it waits, in order, for others to come back.
  /// Fails with errc::message_too_large if it could never fit. Cancelling it is harmless.
  [[nodiscard]] auto acquire(std::size_t size) noexcept {
    return detail::wait_as<detail::buffer_waiter>(state_.get(), size);
  }

  /// Gives nothing where acquire() would wait.
  [[nodiscard]] std::optional<pooled_buffer> try_acquire(std::size_t size);

  /// Current usage.
  [[nodiscard]] pool_stats stats() const;

  /// Throws coucx::error, with their number and size, if any buffers are still out.
  void check_leaks() const;

 private:
  [[nodiscard]] detail::pool_state& state() const;

  detail::handle_ref<detail::pool_state> state_;
};

}  // namespace coucx
