#include "coucx/core/buffer_pool.hpp"

#include <string>

namespace coucx {

buffer_pool::buffer_pool(const context& ucx, const pool_options& options)
    : state_(detail::make_ref<detail::pool_state>(ucx, options)) {}

detail::pool_state& buffer_pool::state() const {
  if (!state_) detail::raise(errc::invalid_handle, "buffer_pool");
  return *state_.get();
}

std::optional<pooled_buffer> buffer_pool::try_acquire(std::size_t size) {
  if (size > state().options.limit) detail::raise(errc::message_too_large, "buffer_pool::try_acquire");
  return state().waiters.empty() ? state().take(size) : std::nullopt;
}

pool_stats buffer_pool::stats() const { return state().stats; }

void buffer_pool::check_leaks() const {
  const pool_stats now = stats();
  if (now.used_buffers == 0) return;
  throw error(std::make_error_code(std::errc::device_or_resource_busy),
              std::to_string(now.used_buffers) + " buffers of " + std::to_string(now.used_bytes) +
                  " bytes in all have not returned to the pool");
}

}  // namespace coucx
