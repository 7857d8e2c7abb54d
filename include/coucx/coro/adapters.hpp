#pragma once

#include <utility>

#include "coucx/coro/detail/scoped_op.hpp"

namespace coucx {

/// Awaits `op` for a result instead of an exception.
///
/// For a library operation this neither throws nor allocates. For a task it catches
/// `std::system_error`; other exceptions pass through.
/// @ingroup tasks
template <operation Op>
[[nodiscard]] auto as_result(Op op) {
  return detail::result_op<Op>(std::move(op));
}

/// Runs `op` to its end even if the awaiting task is cancelled: for clean-up such as a close.
/// A deadline goes inside it.
/// @ingroup tasks
template <operation Op>
[[nodiscard]] auto shielded(Op op) {
  return detail::shielded_op<Op>(std::move(op));
}

}  // namespace coucx
