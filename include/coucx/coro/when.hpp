#pragma once

#include <tuple>
#include <utility>

#include "coucx/coro/detail/gather_op.hpp"

namespace coucx {

/// Runs all `ops` concurrently, started in order, and gives a tuple of their values.
///
/// `std::monostate` stands for void; if all are void, so is the result. The first exception cancels
/// the others and is rethrown once they have ended.
/// @ingroup tasks
template <operation... Ops>
[[nodiscard]] auto when_all(Ops... ops) {
  return detail::gather_op<false, std::tuple<Ops...>>(std::in_place, ops...);
}

/// when_all() for a container of operations. Gives a vector of their values, or void.
/// @ingroup tasks
template <detail::operation_range Range>
[[nodiscard]] auto when_all(Range ops) {
  return detail::gather_op<false, Range>(std::in_place, ops);
}

/// Runs all `ops` until one finishes, then cancels the others and waits for them.
///
/// Gives a tuple with one `std::optional` for each. Several may be set: an operation that completes
/// before its cancellation takes effect keeps its value, so that no message is lost. For the same reason,
/// if one has a value and another fails with a coucx::error meanwhile, the value is given and the error only
/// logged. An ended connection or channel reports its error again to the next operation.
/// @ingroup tasks
template <operation... Ops>
[[nodiscard]] auto when_any(Ops... ops) {
  return detail::gather_op<true, std::tuple<Ops...>>(std::in_place, ops...);
}

/// when_any() for a container of operations. Gives a vector of optionals; an empty one at once for none.
/// @ingroup tasks
template <detail::operation_range Range>
[[nodiscard]] auto when_any(Range ops) {
  return detail::gather_op<true, Range>(std::in_place, ops);
}

}  // namespace coucx
