#include <thread>

#include "harness.hpp"

namespace coucx::testing {
namespace {

using threads = loop_test;
using threaded = transport_test;

struct loop_thread {
  loop_thread() : thread([this] { loop.run(); }) {}
  ~loop_thread() { loop.stop(); }

  event_loop loop;
  std::jthread thread;
};

task<std::thread::id> thread_id() { co_return std::this_thread::get_id(); }

LOOP_TEST(threads, everything_that_eight_threads_post_arrives) {
  int count = 0;
  event all;
  std::vector<std::jthread> posters(8);
  for (auto& each : posters) {
    each = std::jthread([&] {
      for (int i = 0; i < 5000; ++i) {
        loop.post([&] {
          if (++count == 40000) all.set();
        });
      }
    });
  }
  co_await all.wait();
  EXPECT_EQ(count, 40000);
}

TEST(thread, submit_gives_a_future_with_the_value_or_the_exception) {
  std::future<void> orphan;
  {
    loop_thread other;
    EXPECT_EQ(submit(other.loop, thread_id).get(), other.thread.get_id());
    auto late = submit(other.loop, [] { return with_timeout(1ms, sleep_for(1h)); });
    EXPECT_THROW(late.get(), error);
    event_loop never_run;
    orphan = submit(never_run, [] { return yield(); });
  }
  EXPECT_THROW(orphan.get(), std::future_error);
}

LOOP_TEST(threads, work_runs_elsewhere_and_the_caller_comes_back) {
  const auto home = std::this_thread::get_id();
  loop_thread other;
  const auto there = co_await run_on(other.loop, thread_id);
  EXPECT_EQ(there, other.thread.get_id());
  const auto blocking = co_await run_blocking([] { return std::this_thread::get_id(); });
  EXPECT_NE(blocking, home);
  EXPECT_EQ(std::this_thread::get_id(), home);
  EXPECT_FAILS(errc::timed_out, with_timeout(5ms, run_on(other.loop, [] { return sleep_for(1h); })));
  EXPECT_FAILS(errc::malformed, run_blocking([] { detail::raise(errc::malformed, "on purpose"); }));
}

LOOP_TEST(threads, abandoning_work_on_another_thread_waits_for_it) {
  std::atomic<int> stage = 0;
  {
    task_group group;
    group.spawn(run_blocking([&] {
      stage = 1;
      std::this_thread::sleep_for(20ms);
      stage = 2;
    }));
    co_await eventually([&] { return stage > 0; });
  }
  EXPECT_EQ(stage, 2);
}

LOOP_TEST(threads, a_stop_token_cancels_from_any_thread) {
  std::stop_source source;
  const int value = co_await with_stop_token(source.get_token(), run_blocking([] { return 4; }));
  EXPECT_EQ(value, 4);
  const std::jthread stopper([&] {
    std::this_thread::sleep_for(5ms);
    source.request_stop();
  });
  EXPECT_FAILS(errc::cancelled, with_stop_token(source.get_token(), sleep_for(1h)));
  EXPECT_FAILS(errc::cancelled, with_stop_token(source.get_token(), yield()));
}

task<> count_clients(event_loop& loop, const context& ucx, std::uint16_t port, const local_memory& counter,
                     std::atomic<int>& listening, std::atomic<int>& served) {
  const acceptor_options options{.share_port = true};
  acceptor door(loop, ucx, "127.0.0.1", port, options);
  ++listening;
  const auto described = counter.descriptor().serialise();
  for (;;) {
    auto peer = co_await door.accept();
    ++served;
    co_await peer.tag_send(described, 0);
    co_await peer.closed();
  }
}

TRANSPORT_TEST(threaded, one_context_serves_clients_on_a_loop_for_each_thread) {
  std::uint64_t total = 0;
  const local_memory counter(ucx, bytes_of(total));
  std::atomic<int> listening = 0;
  std::array<std::atomic<int>, 2> served{};
  const acceptor_options options{.share_port = true};
  std::optional<acceptor> placeholder(std::in_place, loop, ucx, "127.0.0.1", 0, options);
  const std::uint16_t port = placeholder->port();
  std::array<loop_thread, 2> servers;
  for (std::size_t i = 0; i < servers.size(); ++i) {
    event_loop& there = servers.at(i).loop;
    there.post([&, i] {
      there.spawn(count_clients(there, ucx, port, counter, listening, served.at(i)), [](result<>) {});
    });
  }
  co_await eventually([&] { return listening == 2; });
  placeholder.reset();

  constexpr int clients = 32;
  for (int i = 0; i < clients; ++i) {
    auto peer = co_await connect(loop, ucx, "127.0.0.1", port);
    const auto remote = co_await region_of(peer);
    for (int j = 0; j < 10; ++j) co_await peer.atomic_add(remote, 0, std::uint64_t{1});
    co_await peer.close();
  }
  EXPECT_EQ(std::atomic_ref(total).load(), clients * 10U);
  EXPECT_GT(served[0], 0);
  EXPECT_GT(served[1], 0);
}

#ifndef NDEBUG
void misuse_from_another_thread() {
  event_loop loop;
  const context ucx;
  worker local(loop, ucx);
  endpoint self(local, local.address());
  std::jthread([&] { event_loop().run(self.tag_send({}, 0)); }).join();
}

TEST(thread_death, using_a_handle_from_the_wrong_thread_is_diagnosed) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(misuse_from_another_thread(), "a thread that does not run its event loop");
}
#endif

}  // namespace
}  // namespace coucx::testing
