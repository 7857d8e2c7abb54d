#include <stdexcept>

#include "harness.hpp"

namespace coucx::testing {
namespace {

using tasks = loop_test;

task<int> number(int value) { co_return value; }

task<int> number_after(duration delay, int value) {
  co_await sleep_for(delay);
  co_return value;
}

task<> fail_after(duration delay) {
  co_await sleep_for(delay);
  throw std::logic_error("on purpose");
}

task<> hold(std::shared_ptr<int> /*token*/, duration length) { co_await sleep_for(length); }

template <class Op>
task<bool> throws_logic_error(Op op) {
  try {
    co_await op;
  } catch (const std::logic_error&) {
    co_return true;
  }
  co_return false;
}

// The debug build compiles this at -O0, where a deep stack would overflow.
LOOP_TEST(tasks, a_million_inline_completions_keep_the_stack_flat) {
  event ready;
  ready.set();
  int sum = 0;
  for (int i = 0; i < 1'000'000; ++i) {
    sum += co_await number(1);
    co_await ready.wait();
  }
  EXPECT_EQ(sum, 1'000'000);
}

LOOP_TEST(tasks, an_unstarted_task_runs_nothing_and_frees_its_arguments) {
  const auto token = std::make_shared<int>();
  {
    const auto dropped = hold(token, 1h);
    EXPECT_EQ(token.use_count(), 2);
  }
  EXPECT_EQ(token.use_count(), 1);
  EXPECT_FAILS(errc::invalid_handle, task<>());
}

LOOP_TEST(tasks, a_childs_exception_cancels_its_siblings_and_reaches_join) {
  const auto token = std::make_shared<int>();
  task_group group;
  group.spawn(hold(token, 1h));
  group.spawn(fail_after(1ms));
  const bool threw = co_await throws_logic_error(group.join());
  EXPECT_TRUE(threw);
  EXPECT_EQ(token.use_count(), 1);

  int value = 0;
  group.spawn(number_after(1ms, 5), [&](int got) { value = got; });
  co_await group.join();
  EXPECT_EQ(value, 5);
}

LOOP_TEST(tasks, destroying_a_group_destroys_its_children) {
  const auto token = std::make_shared<int>();
  {
    task_group group;
    group.spawn(with_timeout(1h, when_all(hold(token, 1h), hold(token, 1h))));
  }
  EXPECT_EQ(token.use_count(), 1);
  EXPECT_EQ(loop.waits(), std::vector<std::string>());
  co_return;
}

task<> throw_now() {
  throw std::logic_error("on purpose");
  co_return;
}

TEST(tasks_death, an_exception_that_nobody_joins_ends_the_program) {
  EXPECT_DEATH(task_group().spawn(throw_now()), "on purpose");
}

LOOP_TEST(tasks, when_all_gives_every_value_in_order) {
  const auto [slow, nothing, fast] = co_await when_all(number_after(3ms, 1), yield(), number(2));
  EXPECT_EQ(slow, 1);
  EXPECT_EQ(fast, 2);
  std::vector<task<int>> many;
  many.reserve(5);
  for (int i = 0; i < 5; ++i) many.push_back(number_after(1ms * (5 - i), i));
  const auto values = co_await when_all(std::move(many));
  EXPECT_EQ(values, (std::vector{0, 1, 2, 3, 4}));
  const bool threw = co_await throws_logic_error(when_all(sleep_for(1h), fail_after(1ms)));
  EXPECT_TRUE(threw);
}

LOOP_TEST(tasks, when_any_keeps_every_value_that_completed) {
  const auto [never, winner] = co_await when_any(number_after(1h, 1), number_after(1ms, 2));
  EXPECT_FALSE(never);
  EXPECT_EQ(winner, 2);

  event both;
  loop.post([&] { both.set(); });
  const auto [left, right] = co_await when_any(both.wait(), both.wait());
  EXPECT_TRUE(left && right);

  std::vector<task<int>> many;
  many.push_back(number_after(1h, 1));
  many.push_back(number(2));
  const auto values = co_await when_any(std::move(many));
  EXPECT_EQ(values, (std::vector<std::optional<int>>{std::nullopt, 2}));
}

task<bool> released_after(duration delay, std::weak_ptr<int> token) {
  co_await sleep_for(delay);
  co_return token.expired();
}

LOOP_TEST(tasks, when_all_frees_each_branch_as_it_ends_and_all_when_cut_short) {
  auto token = std::make_shared<int>();
  const std::weak_ptr<int> watched = token;
  auto both = when_all(hold(std::move(token), 0ms), released_after(2ms, watched));
  const auto [nothing, released] = co_await both;
  EXPECT_TRUE(released);

  token = std::make_shared<int>();
  task_group().spawn(when_all(hold(token, 1h), hold(token, 1h)));
  EXPECT_EQ(token.use_count(), 1);
  EXPECT_FAILS(errc::timed_out, with_timeout(1ms, when_all(number(1), hold(token, 1h))));
  EXPECT_FAILS(errc::timed_out, with_timeout(1ms, when_any(hold(token, 1h), hold(token, 1h))));
  EXPECT_EQ(token.use_count(), 1);

  task_group cancelled;
  cancelled.cancel();
  cancelled.spawn(as_result(when_all(fail_after(0ms))),
                  [](result<> got) { EXPECT_EQ(got.error(), errc::cancelled); });
  EXPECT_TRUE(cancelled.empty());
}

task<> spin_inline() {
  for (;;) co_await checkpoint();
}

task<> retry_on_timeouts() {
  for (;;) {
    const auto waited = co_await with_timeout(1ms, as_result(sleep_for(1h)));
    if (waited.error() != errc::timed_out) waited.value();
  }
}

LOOP_TEST(tasks, deadlines_hold_and_nest) {
  EXPECT_FAILS(errc::timed_out, with_timeout(1ms, sleep_for(std::chrono::hours::max())));
  EXPECT_FAILS(std::errc::timed_out, with_deadline(clock::now(), number_after(1h, 1)));
  EXPECT_FAILS(errc::timed_out, with_timeout(5ms, spin_inline()));
  EXPECT_FAILS(errc::timed_out, with_timeout(10ms, retry_on_timeouts()));
  const int late = co_await with_timeout(1ms, shielded(number_after(5ms, 7)));
  EXPECT_EQ(late, 7);
}

task<> take_turn(semaphore& gate, std::vector<int>& order, int id) {
  const auto permit = co_await gate.acquire();
  order.push_back(id);
  co_await sleep_for(2ms);
}

LOOP_TEST(tasks, a_semaphore_serves_in_order_and_survives_cancellation) {
  semaphore gate(1);
  std::vector<int> order;
  auto first = gate.try_acquire();
  task_group group;
  group.spawn(take_turn(gate, order, 1));
  EXPECT_FAILS(errc::timed_out, with_timeout(1ms, take_turn(gate, order, 2)));
  group.spawn(take_turn(gate, order, 3));
  first = {};
  co_await group.join();
  EXPECT_EQ(order, (std::vector{1, 3}));
  EXPECT_EQ(gate.available(), 1U);
}

TEST(errors, the_four_endings_differ_and_match_the_standard_conditions) {
  EXPECT_EQ(make_error_code(errc::closed), std::errc::broken_pipe);
  EXPECT_EQ(make_error_code(errc::peer_lost), std::errc::connection_reset);
  EXPECT_EQ(make_error_code(errc::timed_out), std::errc::timed_out);
  EXPECT_EQ(make_error_code(errc::cancelled), std::errc::operation_canceled);
  EXPECT_EQ(std::error_code(UCS_ERR_NO_MEMORY, ucx_category()), std::errc::not_enough_memory);
  EXPECT_EQ(detail::printable("a\n\x1b[2J"), "a\\x0a\\x1b[2J");
}

}  // namespace
}  // namespace coucx::testing
