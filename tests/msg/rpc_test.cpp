#include "harness.hpp"

namespace coucx::testing {
namespace {

struct point {
  int x;
  int y;
};

enum method : method_id { echo, add, nap, fail, unknown };

struct rpc : transport_test {
  rpc() {
    server.handle(echo, [](message request) -> task<message> { co_return request; });
    server.handle<point>(add, [](const point& both) -> task<int> { co_return both.x + both.y; });
    server.handle<int>(nap, [this](int milliseconds) { return take_nap(milliseconds); });
    server.handle(fail, [](const message& request) -> task<> {
      co_await yield();
      throw std::runtime_error(std::string(request.text()));
    });
  }

  task<int> take_nap(int milliseconds) {
    ++started;
    most_at_once = std::max(most_at_once, ++napping);
    const auto slept = co_await as_result(sleep_for(1ms * milliseconds));
    --napping;
    slept.value();
    co_return milliseconds;
  }

  task<> set_up() {
    pair = co_await connected();
    client = rpc_client(pair.a);
    serving.spawn(error_of(server.serve(pair.b)), [this](std::error_code code) { ending = code; });
  }

  task<int> ask_nap(int milliseconds) { co_return co_await client.call<int>(nap, milliseconds); }

  rpc_server server{{.max_concurrent = 4}};
  endpoint_pair pair;
  rpc_client client;
  std::optional<std::error_code> ending;
  int started = 0;
  int napping = 0;
  int most_at_once = 0;
  task_group serving;
};

task<> echo_at_random(rpc_client& client, unsigned seed) {
  std::mt19937 random(seed);
  for (int i = 0; i < 100; ++i) {
    const bytes request = pattern(random() % (1U << (random() % 19)), random());
    const duration limit =
        1us * (random() % 3 == 0 && request.size() < 50 * kib ? random() % 200 : 60'000'000);
    const auto reply = co_await with_timeout(limit, as_result(client.call(echo, request)));
    EXPECT_TRUE(reply ? same(*reply, request) : reply.error() == errc::timed_out);
  }
}

TRANSPORT_TEST(rpc, many_callers_get_their_own_replies) {
  co_await set_up();
  task_group callers;
  for (unsigned seed = 0; seed < 40; ++seed) callers.spawn(echo_at_random(client, seed));
  co_await callers.join();
  const point both{40, 2};
  const int sum = co_await client.call<int>(add, both);
  EXPECT_EQ(sum, 42);
  const bytes large = pattern(20 * mib);
  const auto reply = co_await client.call(echo, large);
  EXPECT_TRUE(same(reply, large));
  client = {};
  co_await serving.join();
  EXPECT_EQ(ending, std::error_code());
}

TRANSPORT_TEST(rpc, failures_affect_one_call_only) {
  co_await set_up();
  EXPECT_FAILS(errc::unknown_method, client.call(unknown, {}));
  EXPECT_FAILS(errc::handler_failed, client.call(add, "too short"sv));
  EXPECT_FAILS(errc::malformed, client.call<int>(echo, "x"sv));
  std::string text;
  try {
    co_await client.call(fail, "no\nway"sv);
  } catch (const error& failure) {
    text = failure.what();
  }
  EXPECT_NE(text.find("no\\x0away"), std::string::npos) << text;
  co_await client.call(echo, {});
}

TRANSPORT_TEST(rpc, replies_overtake_and_cancellation_reaches_handlers_even_at_the_limit) {
  co_await set_up();
  const auto [slow, fast] = co_await when_any(ask_nap(3'600'000), ask_nap(1));
  EXPECT_TRUE(!slow && fast);
  co_await eventually([&] { return napping == 0; });

  task_group callers;
  for (int i = 0; i < 10; ++i) callers.spawn(ask_nap(3'600'000));
  co_await eventually([&] { return napping == 4; });
  callers.cancel();
  co_await callers.join();
  co_await ask_nap(0);
  co_await eventually([&] { return napping == 0; });
  EXPECT_EQ(most_at_once, 4);
}

// The client resumes each caller while it is still reading the batch that has the other replies.
TRANSPORT_TEST(rpc, a_caller_may_destroy_the_client_or_the_other_callers) {
  co_await set_up();
  std::optional<task_group> others(std::in_place);
  task_group callers;
  callers.spawn(client.call(echo, {}), [&](const message& /*reply*/) { others.reset(); });
  for (int i = 0; i < 5; ++i)
    others->spawn(client.call(echo, {}), [](const message& /*reply*/) { ADD_FAILURE(); });
  co_await callers.join();

  std::vector<std::error_code> endings;
  for (int i = 0; i < 3; ++i) {
    callers.spawn(error_of(client.call(echo, {})), [&](std::error_code code) {
      endings.push_back(code);
      client = {};
    });
  }
  co_await when_all(callers.join(), serving.join());
  EXPECT_EQ(endings, (std::vector<std::error_code>{{}, errc::cancelled, errc::cancelled}));
}

TRANSPORT_TEST(rpc, a_lost_connection_ends_calls_and_handlers) {
  co_await set_up();
  task_group callers;
  callers.spawn(error_of(ask_nap(3'600'000)), [](std::error_code code) { EXPECT_EQ(code, errc::aborted); });
  co_await eventually([&] { return napping == 1; });
  pair.a.abort();
  co_await when_all(callers.join(), serving.join());
  EXPECT_EQ(ending, errc::peer_lost);
  EXPECT_EQ(napping, 0);
}

TRANSPORT_TEST(rpc, shutdown_drains_running_handlers_and_closes) {
  serving.spawn(server.serve(door));
  auto peer = co_await connect(loop, ucx, "127.0.0.1", door.port());
  client = rpc_client(peer);
  std::vector<std::error_code> endings;
  task_group callers;
  for (int i = 0; i < 6; ++i)
    callers.spawn(error_of(ask_nap(300)), [&](std::error_code code) { endings.push_back(code); });
  co_await eventually([&] { return started >= 4; });
  server.shutdown();
  co_await when_all(callers.join(), serving.join());
  EXPECT_EQ(std::ranges::count(endings, std::error_code()), started);
  EXPECT_EQ(std::ranges::count(endings, errc::closed), 6 - started);
  EXPECT_EQ(peer.error(), errc::closed);
}

}  // namespace
}  // namespace coucx::testing
