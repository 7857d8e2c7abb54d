#pragma once

#include <optional>
#include <tuple>
#include <variant>
#include <vector>

#include "coucx/coro/task_group.hpp"

namespace coucx {
namespace detail {

template <class T>
using or_monostate = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

template <class Op>
using slot = std::optional<or_monostate<value_of<Op>>>;

template <class... Ops>
concept all_void = (std::is_void_v<value_of<Ops>> && ...);

template <class Range>
concept operation_range = std::ranges::sized_range<Range> && operation<std::ranges::range_value_t<Range>>;

/// Runs operations that each fill a slot. With `Race`, the first to finish cancels the rest.
template <bool Race>
class gathering : public task_group {
 public:
  template <class Op>
  void add(Op& op, slot<Op>& into) {
    spawn(std::move(op), [this, &into](auto&& value) {
      into.emplace(std::forward<decltype(value)>(value));
      won_ = Race;
      if (Race) cancel();
    });
  }

  template <class... Ops>
  void add_each(std::tuple<slot<Ops>...>& slots, Ops&... ops) {
    std::apply([&](auto&... into) { (add(ops, into), ...); }, slots);
  }

  template <class Range, class Slot>
  void add_range(std::vector<Slot>& slots, Range& ops) {
    slots.resize(std::ranges::size(ops));
    auto into = slots.begin();
    for (auto& op : ops) add(op, *into++);
  }

  /// A race that has a winner succeeded, even if it was cancelled while the losers ended.
  task<> join_race() {
    try {
      co_await join();
    } catch (const error& failure) {
      if (!won_ || failure.code() != errc::cancelled) throw;
    }
  }

 private:
  bool won_ = false;
};

}  // namespace detail

/// Runs all `ops` concurrently, started in order, and gives a tuple of their values.
///
/// `std::monostate` stands for void; if all are void, so is the result. The first exception cancels
/// the others and is rethrown once they have ended.
/// @ingroup tasks
template <operation... Ops>
auto when_all(Ops... ops) -> task<
    std::conditional_t<detail::all_void<Ops...>, void, std::tuple<detail::or_monostate<value_of<Ops>>...>>> {
  co_await checkpoint();
  std::tuple<detail::slot<Ops>...> slots;
  detail::gathering<false> group;
  group.add_each(slots, ops...);
  co_await group.join();
  if constexpr (!detail::all_void<Ops...>) {
    co_return std::apply([](auto&... each) { return std::make_tuple(std::move(*each)...); }, slots);
  }
}

/// when_all() for a container of operations. Gives a vector of their values, or void.
/// @ingroup tasks
template <detail::operation_range Range, class Op = std::ranges::range_value_t<Range>>
auto when_all(Range ops)
    -> task<std::conditional_t<detail::all_void<Op>, void, std::vector<detail::or_monostate<value_of<Op>>>>> {
  co_await checkpoint();
  std::vector<detail::slot<Op>> slots;
  detail::gathering<false> group;
  group.add_range(slots, ops);
  co_await group.join();
  if constexpr (!detail::all_void<Op>) {
    std::vector<value_of<Op>> values;
    values.reserve(slots.size());
    for (auto& each : slots) values.push_back(std::move(*each));
    co_return values;
  }
}

/// Runs all `ops` until one finishes, then cancels the others and waits for them.
///
/// Gives a tuple with one `std::optional` for each. Several may be set: an operation that completes
/// before its cancellation takes effect keeps its value, so that no message is lost.
/// @ingroup tasks
template <operation... Ops>
task<std::tuple<detail::slot<Ops>...>> when_any(Ops... ops) {
  co_await checkpoint();
  std::tuple<detail::slot<Ops>...> slots;
  detail::gathering<true> group;
  group.add_each(slots, ops...);
  co_await group.join_race();
  co_return std::move(slots);
}

/// when_any() for a container of operations. Gives a vector of optionals; an empty one at once for none.
/// @ingroup tasks
template <detail::operation_range Range, class Op = std::ranges::range_value_t<Range>>
task<std::vector<detail::slot<Op>>> when_any(Range ops) {
  co_await checkpoint();
  std::vector<detail::slot<Op>> slots;
  detail::gathering<true> group;
  group.add_range(slots, ops);
  co_await group.join_race();
  co_return slots;
}

}  // namespace coucx
