#pragma once

#include "coucx/io/detail/timed_ops.hpp"

namespace coucx {

/// Waits for at least `length`. Cancelling it is harmless.
/// @ingroup loop
[[nodiscard]] inline auto sleep_for(duration length) noexcept {
  return detail::wait_as<detail::sleeper<duration>>(length);
}

/// Waits until `deadline`. Cancelling it is harmless.
/// @ingroup loop
[[nodiscard]] inline auto sleep_until(clock::time_point deadline) noexcept {
  return detail::wait_as<detail::sleeper<clock::time_point>>(deadline);
}

/// Awaits `op`, and cancels it if it takes longer than `length`; it then fails with errc::timed_out.
///
/// An operation that completes before the cancellation takes effect succeeds. The time counts from the
/// first suspension, so an operation that completes inline costs no timer and no clock read.
/// @ingroup loop
template <operation Op>
[[nodiscard]] auto with_timeout(duration length, Op op) {
  return detail::limit(length, std::move(op));
}

/// with_timeout() for a point in time.
/// @ingroup loop
template <operation Op>
[[nodiscard]] auto with_deadline(clock::time_point deadline, Op op) {
  return detail::limit(deadline, std::move(op));
}

}  // namespace coucx
