#pragma once

#include <optional>
#include <tuple>
#include <variant>
#include <vector>

#include "coucx/coro/task_group.hpp"

namespace coucx::detail {

template <class T>
using or_monostate = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

template <class Op>
using slot = std::optional<or_monostate<value_of<Op>>>;

template <class... Ops>
concept all_void = (std::is_void_v<value_of<Ops>> && ...);

template <class Range>
concept operation_range = std::ranges::sized_range<Range> && operation<std::ranges::range_value_t<Range>>;

/// Where the values of a tuple or a range of operations go.
template <class Range>
struct slots_for {
  using operation_type = std::ranges::range_value_t<Range>;
  static constexpr bool only_void = all_void<operation_type>;

  /// Calls `visit` with each operation, its slot, and whether it is known to be the last.
  void pair_up(Range& ops, auto visit) {
    slots.resize(std::ranges::size(ops));
    auto into = slots.begin();
    for (auto& op : ops) visit(op, *into++, false);
  }
  auto values() {
    std::vector<value_of<operation_type>> all;
    all.reserve(slots.size());
    for (auto& each : slots) all.push_back(std::move(*each));
    return all;
  }

  std::vector<slot<operation_type>> slots;
};

template <class... Ops>
struct slots_for<std::tuple<Ops...>> {
  static constexpr bool only_void = all_void<Ops...>;

  [[gnu::always_inline]] void pair_up(std::tuple<Ops...>& ops, auto visit) {
    [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      (visit(std::get<Index>(ops), std::get<Index>(slots), Index + 1 == sizeof...(Ops)), ...);
    }(std::index_sequence_for<Ops...>());
  }
  auto values() {
    return std::apply(
        [](auto&... each) { return std::tuple<or_monostate<value_of<Ops>>...>(std::move(*each)...); }, slots);
  }

  std::tuple<slot<Ops>...> slots;
};

/// Runs a tuple or a range of operations. With `Race`, the first to finish cancels the rest.
template <bool Race, class Ops>
class [[nodiscard]] gather_op : public awaitable<gather_op<Race, Ops>> {
 public:
  template <class... From>
  explicit gather_op(std::in_place_t /*tag*/, From&... from) : ops_(std::move(from)...) {}
  gather_op(gather_op&& other) noexcept(std::is_nothrow_move_constructible_v<Ops>)
      : ops_(std::move(other.ops_)) {}

  bool start(std::coroutine_handle<> caller, cancel_scope& scope) {
    if (scope.requested) [[unlikely]]
      return false;
    started_ = true;
    got_.pair_up(ops_, [this](auto& op, auto& into, bool last) {
      const no_lingering before_the_last(!last);
      group_.launch(std::move(op), [&](auto&& value) {
        into.emplace(std::forward<decltype(value)>(value));
        if constexpr (Race) {
          won_ = true;
          has_value_ = has_value_ || !std::is_same_v<std::decay_t<decltype(value)>, std::monostate>;
          group_.cancel();
        }
      });
    });
    return !group_.succeeded() && join_.emplace(group_).start(caller, scope);
  }

  auto await_resume() {
    if (!started_) [[unlikely]]
      raise(errc::cancelled, Race ? "when_any" : "when_all");
    if (join_) {
      // A race with a winner has succeeded, even if it was cancelled while the losers ended.
      if (won_) group_.cut_short_ = false;
      if (has_value_) group_.dismiss_failed_operation();
      join_->await_resume();
    }
    if constexpr (Race) {
      return std::move(got_.slots);
    } else if constexpr (!slots_for<Ops>::only_void) {
      return got_.values();
    }
  }

  auto outcome() {
    return caught([this] { return await_resume(); });
  }

 private:
  Ops ops_;
  slots_for<Ops> got_;
  task_group group_;
  std::optional<task_group::join_op> join_;
  bool started_ = false;
  bool won_ = false;
  bool has_value_ = false;  // In a race: there is something that a throw would lose.
};

}  // namespace coucx::detail
