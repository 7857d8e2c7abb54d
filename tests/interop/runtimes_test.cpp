#include <asio/bind_cancellation_slot.hpp>
#include <asio/bind_executor.hpp>
#include <asio/co_spawn.hpp>
#include <asio/experimental/awaitable_operators.hpp>
#include <asio/io_context.hpp>
#include <asio/steady_timer.hpp>
#include <asio/use_awaitable.hpp>
#include <coucx/interop/asio.hpp>
#include <coucx/interop/libuv.hpp>

#include "foreign.hpp"
#include "harness.hpp"

namespace coucx::testing {
namespace {

using runtimes = transport_test;

OVER_EACH_TRANSPORT(runtimes);

int trips() { return rdma_port().empty() ? 2000 : 300; }

ROLE(echo_with_pauses) {
  for (int i = 0; i < trips(); ++i) {
    co_await peer.tag_recv(bytes_of(i), 1);
    if (i % 100 == 0) co_await sleep_for(2ms);
    co_await peer.tag_send(bytes_of(i), 1);
  }
  co_await peer.closed();
}

asio::awaitable<void> converse(asio_driver& driver, acceptor& door) {
  using namespace asio::experimental::awaitable_operators;
  auto peer = co_await driver.async(door.accept(), asio::use_awaitable);
  int got = 0;
  asio::steady_timer timer(co_await asio::this_coro::executor, 5ms);
  auto race = driver.async(peer.tag_recv(bytes_of(got), 1), asio::use_awaitable) ||
              timer.async_wait(asio::use_awaitable);
  const auto winner = co_await std::move(race);
  EXPECT_EQ(winner.index(), 1U);
  EXPECT_EQ(peer.counters().pending_operations, 0U);
  for (int i = 0; i < trips(); ++i) {
    co_await driver.async(peer.tag_send(bytes_of(i), 1), asio::use_awaitable);
    co_await driver.async(peer.tag_recv(bytes_of(got), 1), asio::use_awaitable);
    EXPECT_EQ(got, i);
  }
  const auto before = cpu_time();
  EXPECT_THROW(co_await driver.async(with_timeout(300ms, peer.am_recv(1)), asio::use_awaitable), error);
  EXPECT_LT(cpu_time() - before, 60ms) << "Asio should have been asleep";
  co_await driver.async(peer.close(), asio::use_awaitable);
}

TEST_P(runtimes, asio_awaits_and_cancels_our_operations) {
  const auto child = start("echo_with_pauses");
  asio::io_context io;
  asio_driver driver(io.get_executor(), loop);
  bool done = false;
  asio::co_spawn(io, converse(driver, door), [&](const std::exception_ptr& failure) {
    driver.stop();
    done = true;
    if (failure) std::rethrow_exception(failure);
  });
  io.run_for(60s);
  EXPECT_TRUE(done);
}

TEST_P(runtimes, asio_handlers_run_later_and_on_their_own_executor) {
  asio::io_context io;
  asio::io_context other;
  asio_driver driver(io.get_executor(), loop);
  std::string calls;
  driver.async(checkpoint(),
               asio::bind_executor(other, [&](const std::exception_ptr&) { calls += "other "; }));
  driver.async(endpoint().tag_send({}, 1), [&](const std::exception_ptr& failure) {
    calls += failure && io.get_executor().running_in_this_thread() ? "failed " : "wrong ";
    driver.stop();
  });
  EXPECT_EQ(calls, "");
  io.run_for(60s);
  EXPECT_EQ(calls, "failed ");
  other.run_for(60s);
  EXPECT_EQ(calls, "failed other ");
}

task<> ping(acceptor& door) {
  auto peer = co_await door.accept();
  for (int i = 0, got = 0; i < trips(); ++i) {
    co_await peer.tag_send(bytes_of(i), 1);
    co_await peer.tag_recv(bytes_of(got), 1);
    EXPECT_EQ(got, i);
  }
  const auto before = cpu_time();
  co_await sleep_for(300ms);
  EXPECT_LT(cpu_time() - before, 60ms) << "libuv should have been asleep";
  co_await peer.close();
}

TEST_P(runtimes, libuv_drives_the_loop_and_passes_exceptions_on) {
  const auto child = start("echo_with_pauses");
  uv_loop_t host;
  uv_loop_init(&host);
  {
    uv_driver driver(&host, loop);
    loop.spawn(with_timeout(60s, ping(door)), [](result<> outcome) {
      EXPECT_TRUE(outcome);
      throw std::logic_error("on purpose");
    });
    uv_run(&host, UV_RUN_DEFAULT);
    EXPECT_THROW(driver.rethrow(), std::logic_error);
  }
  uv_run(&host, UV_RUN_DEFAULT);
  EXPECT_EQ(uv_loop_close(&host), 0);
}

template <class Make>
foreign await_with_own_buffer(Make make) {
  bytes room(mib);
  co_await make(room);
}

TRANSPORT_TEST(runtimes, a_foreign_coroutine_destroyed_in_mid_await_leaves_nothing) {
  auto pair = co_await connected();
  endpoint& a = pair.a;
  endpoint& b = pair.b;
  channel pipe(b);
  rpc_client client(b);
  await_with_own_buffer([&](bytes& room) { return b.tag_recv(room, 1); });
  await_with_own_buffer([&](bytes& room) { return with_timeout(5ms, b.stream_recv(room)); });
  await_with_own_buffer([&](bytes& /*room*/) { return when_all(b.am_recv(1), pipe.recv(), door.accept()); });
  await_with_own_buffer([&](bytes& room) { return client.call(1, room); });
  EXPECT_EQ(b.counters().pending_operations, 1U);  // The RPC client's reader.
  co_await when_all(a.tag_send("x"sv, 1), a.stream_send("x"sv), a.am_send(1, {}, {}), sleep_for(10ms));
  const auto kept =
      await_with_own_buffer([&](bytes& room) { return when_all(b.tag_recv(room, 1), b.am_recv(1)); });
  co_await eventually([&] { return kept.frame.done(); });

  await_with_own_buffer([&](bytes& room) { return b.tag_send(room, 1); });
  EXPECT_EQ(b.error(), errc::aborted);
  EXPECT_FAILS(errc::peer_lost, a.tag_recv_message(1));
}

}  // namespace
}  // namespace coucx::testing
