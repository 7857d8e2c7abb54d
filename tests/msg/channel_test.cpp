#include <deque>

#include "harness.hpp"

namespace coucx::testing {
namespace {

using channels = transport_test;

std::size_t random_size(std::mt19937& random) {
  constexpr std::array<std::size_t, 8> limits{4, 40, 400, 400, 9 * kib, 62 * kib, 62 * kib, 600 * kib};
  return random() % 150 == 0 ? 5 * mib : random() % limits.at(random() % limits.size());
}

/// The model: what each sender has had accepted, in order.
using accepted_sizes = std::array<std::deque<std::size_t>, 3>;

bytes message_for(std::size_t sender, std::size_t size) {
  bytes data = pattern(size + 1, size);
  data[0] = static_cast<std::byte>(sender);
  return data;
}

task<> send_at_random(channel& pipe, buffer_pool& pool, std::size_t id, std::deque<std::size_t>& accepted) {
  std::mt19937 random(static_cast<unsigned>(id));
  for (int i = 0; i < 400; ++i) {
    const std::size_t size = random_size(random);
    const bytes data = message_for(id, size);
    const std::array<const_buffer, 2> pieces{std::span(data).first(size / 2),
                                             std::span(data).subspan(size / 2)};
    auto pooled = co_await pool.acquire(data.size());
    std::ranges::copy(data, pooled.data());
    const duration limit = 1us * (random() % 2 == 0 ? random() % 200 : 60'000'000);
    accepted.push_back(size);
    std::error_code code;
    // clang-format off
    switch (random() % 4) {
      case 0: code = co_await error_of(with_timeout(limit, pipe.send(data))); break;
      case 1: code = co_await error_of(with_timeout(limit, pipe.send(pieces))); break;
      case 2: code = co_await error_of(with_timeout(limit, pipe.send(pooled))); break;
      default: code = co_await error_of(with_timeout(limit, pipe.send(std::move(pooled))));
    }
    // clang-format on
    if (code) accepted.pop_back();
    EXPECT_TRUE(!code || code == errc::timed_out) << code.message();
  }
}

task<> send_then_end(channel& pipe, buffer_pool& pool, accepted_sizes& model) {
  co_await when_all(send_at_random(pipe, pool, 0, model[0]), send_at_random(pipe, pool, 1, model[1]),
                    send_at_random(pipe, pool, 2, model[2]));
  co_await pipe.shutdown();
}

task<> receive_at_random(channel& pipe, accepted_sizes& model) {
  std::mt19937 random(9);
  for (;;) {
    if (random() % 100 == 0) co_await sleep_for(20ms);
    const auto got = co_await with_timeout(1us * (random() % 100), as_result(pipe.recv()));
    if (got.error() == errc::closed) co_return;
    if (got.error() == errc::timed_out) continue;
    const auto sender = static_cast<std::size_t>(*got.value().data());
    EXPECT_TRUE(same(*got, message_for(sender, model.at(sender).at(0))));
    model.at(sender).pop_front();
  }
}

TRANSPORT_TEST(channels, random_sizes_senders_and_cancellations_match_a_model) {
  const context patient(config_for(GetParam()), {.cancel_grace = 60s});
  buffer_pool pool(patient);
  worker shared(loop, patient);
  acceptor entrance(shared, "127.0.0.1", 0);
  auto own = co_await connected(patient, patient);
  auto [c, d] = co_await when_all(connect(loop, patient, "127.0.0.1", entrance.port()), entrance.accept());
  for (const auto& [from, to] : std::array{std::pair(&own.a, &own.b), std::pair(&c, &d)}) {
    channel out(*from, 3);
    channel in(*to, 3);
    accepted_sizes model;
    co_await when_all(send_then_end(out, pool, model), receive_at_random(in, model));
    EXPECT_EQ(model, accepted_sizes());
    EXPECT_FAILS(errc::closed, out.send("late"sv));
    const auto [none, back] = co_await when_all(in.send("still open"sv), out.recv());
    EXPECT_EQ(back.text(), "still open");
    co_await from->close();
  }
  pool.check_leaks();
}

TRANSPORT_TEST(channels, a_late_opener_gets_everything_sent_before_the_close) {
  auto [a, b] = co_await connected();
  channel out(a);
  for (int i = 0; i < 1000; ++i) co_await out.send(bytes_of(i));
  co_await out.send({});
  co_await a.close();
  channel in(b);
  for (int i = 0; i < 1000; ++i) {
    const auto got = co_await in.recv();
    EXPECT_EQ(got.as<int>(), i);
  }
  const auto empty = co_await in.recv();
  EXPECT_EQ(empty.size(), 0U);
  EXPECT_FAILS(errc::closed, in.recv());
}

TRANSPORT_TEST(channels, senders_wait_for_the_reader_but_not_for_held_messages) {
  auto [a, b] = co_await connected();
  channel out(a);
  channel in(b);
  const bytes data = pattern(1000);
  std::size_t sent = 0;
  for (bool blocked = false; !blocked && sent < 100'000; sent += blocked ? 0 : 1) {
    blocked = static_cast<bool>(co_await error_of(with_timeout(200ms, out.send(data))));
  }
  EXPECT_LT(sent * data.size(), 4 * mib);
  std::vector<message> held;
  task_group sender;
  for (std::size_t i = 0; i < 20'000; ++i) {
    auto got = co_await in.recv();
    if (i % 1000 == 0) held.push_back(std::move(got));
    sender.spawn(out.send(data));
  }
  for (; sent > 0; --sent) co_await in.recv();
  co_await sender.join();
  co_await out.flush();
  a = {};
  b = {};
  for (const auto& each : held) EXPECT_TRUE(same(each, data));
}

TRANSPORT_TEST(channels, unread_large_messages_fill_one_window_or_four_over_a_network) {
  auto [a, b] = co_await connected();
  channel out(a);
  channel in(b);
  const bytes data = pattern(mib);
  const std::size_t window = over_shm() ? 4 : 16;
  std::size_t sent = 0;
  task_group sender;
  for (std::size_t i = 0; i < 40; ++i) sender.spawn(out.send(data), [&](auto /*nothing*/) { ++sent; });
  co_await eventually([&] { return sent >= window; });
  co_await sleep_for(100ms);
  EXPECT_EQ(sent, window);
  for (std::size_t i = 0; i < 40; ++i) {
    const auto got = co_await in.recv();
    EXPECT_TRUE(same(got, data));
  }
  co_await sender.join();
}

TRANSPORT_TEST(channels, limits_and_misuse_give_errors_and_lose_nothing) {
  auto [a, b] = co_await connected();
  channel out(a);
  channel in(b, 0, {.max_message_size = 8 * mib});
  const bytes huge = pattern((8 * mib) + 1);
  const auto largest = std::span(huge).first(8 * mib);
  EXPECT_FAILS(errc::message_too_large, out.send(huge));
  EXPECT_FAILS(errc::message_too_large, in.send(huge));
  EXPECT_FAILS(errc::timed_out, with_timeout(20ms, out.send(largest)));  // Nobody is reading.
  const auto [none, got] = co_await when_all(out.send(largest), in.recv());
  EXPECT_TRUE(same(got, largest));
  EXPECT_EQ(thrown_by([peer = &a] { const channel again(*peer); }).first, errc::invalid_argument);
  EXPECT_EQ(thrown_by([peer = &a] { channel(*peer, max_channel_id + 1); }).first, errc::invalid_argument);

  co_await out.send("last"sv);
  out = {};
  const auto last = co_await in.recv();
  EXPECT_EQ(last.text(), "last");
  EXPECT_FAILS(errc::peer_lost, in.recv());
  co_await sleep_for(10ms);
  EXPECT_FAILS(errc::closed, in.send("anyone?"sv));
}

task<> send_for_ever(channel& pipe) {
  const bytes data(1000);
  for (;;) co_await pipe.send(data);
}

TRANSPORT_TEST(channels, a_flush_holds_nobody_back_and_a_channels_waits_for_no_other) {
  auto [a, b] = co_await connected();
  channel control(a, 0);
  channel bulk(a, 1);
  task_group blocked;
  blocked.spawn(send_for_ever(bulk));
  co_await eventually([&] { return bulk.state()->sender.credit.in_use(); });
  blocked.spawn(a.flush());
  co_await control.flush();
  co_await when_all(control.send("x"sv), a.tag_send({}, 1), b.tag_recv(mutable_buffer(), 1));
  blocked.cancel();
  co_await blocked.join();
}

task<> send_half_and_fail(channel out) {
  co_await out.send("1 of 2"sv);
  throw error(std::make_error_code(std::errc::io_error), "reading the second half");
}

TRANSPORT_TEST(channels, a_producer_that_fails_never_looks_finished) {
  auto [a, b] = co_await connected();
  channel in(b);
  EXPECT_FAILS(std::errc::io_error, send_half_and_fail(channel(a)));
  co_await a.close();
  co_await in.recv();
  EXPECT_FAILS(errc::peer_lost, in.recv());
}

TRANSPORT_TEST(channels, frames_that_lanes_reorder_are_put_back_in_order) {
  auto [a, b] = co_await connected();
  channel in(b);
  for (const std::uint8_t sequence : std::array<std::uint8_t, 4>{2, 0, 3, 1}) {
    auto carrier = std::make_unique<detail::owned_send>();
    carrier->payload = detail::block(7);
    const std::array<std::uint8_t, 7> batch{sequence, 0, 0, 0, 1, 0, sequence};
    std::memcpy(carrier->payload.data(), batch.data(), batch.size());
    a.state().post(detail::first_channel_am_id, {}, carrier->payload.bytes(), carrier);
  }
  for (std::uint8_t i = 0; i < 4; ++i) {
    const auto got = co_await in.recv();
    EXPECT_EQ(got.as<std::uint8_t>(), i);
  }
}

}  // namespace
}  // namespace coucx::testing
