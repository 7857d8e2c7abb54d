#include <poll.h>

#include <algorithm>

#include "harness.hpp"

namespace coucx::testing {
namespace {

using loops = loop_test;

task<> note_at(clock::time_point due, std::vector<clock::time_point>& fired) {
  co_await sleep_until(due);
  EXPECT_GE(clock::now(), due);
  fired.push_back(due);
}

LOOP_TEST(loops, random_timers_fire_in_order_and_cancelled_ones_never) {
  std::mt19937 random(1);
  std::vector<clock::time_point> fired;
  task_group kept;
  task_group cancelled;
  const auto start = clock::now() + 20ms;
  for (int i = 0; i < 1000; ++i)
    (i % 2 == 0 ? kept : cancelled).spawn(note_at(start + 1us * (random() % 20000), fired));
  cancelled.cancel();
  co_await when_all(kept.join(), cancelled.join());
  EXPECT_EQ(fired.size(), 500U);
  EXPECT_TRUE(std::ranges::is_sorted(fired));
}

LOOP_TEST(loops, signals_are_awaited_and_handlers_restored) {
  std::signal(SIGUSR1, SIG_IGN);
  {
    signal_set signals{SIGUSR1, SIGUSR2};
    EXPECT_FAILS(errc::timed_out, with_timeout(1ms, signals.wait()));
    loop.post([] { ::kill(::getpid(), SIGUSR2); });
    const int number = co_await signals.wait();
    EXPECT_EQ(number, SIGUSR2);
  }
  EXPECT_EQ(std::signal(SIGUSR1, SIG_DFL), SIG_IGN);
  EXPECT_EQ(thrown_by([] { const signal_set impossible{SIGKILL}; }).first, errc::invalid_argument);
}

TEST(loop, every_mode_runs_timers_and_stops) {
  for (const auto mode : {progress_mode::spin, progress_mode::hybrid, progress_mode::sleep}) {
    event_loop loop({.mode = mode});
    std::error_code ended;
    loop.spawn(sleep_for(1h), [&](result<> outcome) { ended = outcome.error(); });
    loop.spawn(sleep_for(1ms), [&](result<> /*outcome*/) { loop.stop(); });
    loop.run();
    EXPECT_EQ(ended, errc::cancelled);
    loop.stop();
    EXPECT_EQ(thrown_by([&] { loop.run(sleep_for(1h)); }).first, errc::cancelled);
    loop.run(sleep_for(1ms));
  }
}

TEST(loop, exceptions_from_posted_work_leave_run) {
  event_loop loop;
  loop.post([] { throw std::logic_error("on purpose"); });
  EXPECT_THROW(loop.run(sleep_for(1h)), std::logic_error);
  loop.post([&] { loop.run(); });
  EXPECT_EQ(thrown_by([&] { loop.run(); }).first, errc::invalid_argument);
}

TEST(loop, its_descriptor_is_readable_exactly_when_there_is_work) {
  event_loop loop;
  pollfd watched{loop.descriptor(), POLLIN, 0};
  const auto settle = [&] {
    for (int i = 0; i < 100 && ::poll(&watched, 1, 0) > 0; ++i) loop.poll();
  };
  settle();
  EXPECT_EQ(::poll(&watched, 1, 20), 0);

  event flag;
  int done = 0;
  loop.spawn(flag.wait(), [&](result<> /*outcome*/) { ++done; });
  flag.set();
  settle();
  EXPECT_EQ(done, 1);

  loop.spawn(sleep_for(30ms), [&](result<> /*outcome*/) { ++done; });
  int wakeups = 0;
  for (; done < 2 && ::poll(&watched, 1, 10000) > 0; ++wakeups) loop.poll();
  EXPECT_EQ(done, 2);
  EXPECT_LE(wakeups, 3);
}

}  // namespace
}  // namespace coucx::testing
