#include <csignal>

#include "harness.hpp"

namespace coucx::testing {
namespace {

using lending = transport_test;

task<pooled_buffer> filled(buffer_pool& pool, std::size_t size, std::uint64_t seed) {
  auto buffer = co_await pool.acquire(size);
  std::ranges::copy(pattern(size, seed), buffer.data());
  co_return buffer;
}

TRANSPORT_TEST(lending, lent_and_sent_messages_keep_their_order_and_every_buffer_comes_back) {
  auto [a, b] = co_await connected();
  channel out(a);
  channel in(b);
  buffer_pool pool(ucx, {.limit = 4 * mib});
  constexpr std::array<std::size_t, 6> sizes{0, 1, 500, 9 * kib, 70 * kib, mib};
  const auto size_of = [&](std::uint64_t number) { return sizes.at((number + (number / 7)) % sizes.size()); };
  const auto send_all = [&]() -> task<> {
    for (std::uint64_t number = 0; number < 200; ++number) {
      auto buffer = co_await filled(pool, size_of(number), number);
      if (number % 3 == 0) co_await out.send(buffer.buffer());
      if (number % 3 != 0) co_await out.lend(std::move(buffer));
    }
  };
  task_group sending;
  sending.spawn(send_all());
  for (std::uint64_t number = 0; number < 200; ++number) {
    const message got = co_await in.recv();
    EXPECT_TRUE(same(got, pattern(size_of(number), number))) << number;
  }
  co_await sending.join();
  co_await eventually([&] { return pool.stats().used_buffers == 0; });
  auto last = co_await filled(pool, 1, 0);
  EXPECT_FAILS(errc::invalid_handle, channel().lend(std::move(last)));
}

SHM_TEST(lending, the_peer_reads_in_place_and_holds_the_buffer_until_it_drops_the_message) {
  auto [a, b] = co_await connected();
  channel out(a);
  channel in(b);
  buffer_pool pool(ucx, {.limit = 4 * mib});
  std::vector<message> held;
  std::vector<std::byte*> places;
  for (std::uint64_t i = 0; i < 4; ++i) {
    auto buffer = co_await filled(pool, mib, i);
    places.push_back(buffer.data());
    co_await out.lend(std::move(buffer));
    held.push_back(co_await in.recv());
  }
  *places[1] = std::byte{42};
  EXPECT_EQ(*held[1].data(), std::byte{42});
  EXPECT_FAILS(errc::timed_out, with_timeout(20ms, pool.acquire(mib)));
  in = {};
  held[2] = {};
  const auto returned = co_await pool.acquire(mib);
  EXPECT_EQ(returned.data(), places[2]);
  EXPECT_TRUE(same(held[3], pattern(mib, 3)));
}

SHM_TEST(lending, a_message_stays_as_it_was_after_the_connection_and_the_pool_have_gone) {
  auto [a, b] = co_await connected();
  channel out(a);
  channel in(b);
  auto pool = std::make_unique<buffer_pool>(ucx, pool_options{.limit = 8 * mib});
  auto neighbour = co_await filled(*pool, 64 * kib, 0);
  for (std::uint64_t i = 1; i <= 2; ++i) {
    auto buffer = co_await filled(*pool, 64 * kib, i);
    co_await out.lend(std::move(buffer));
  }
  const message held = co_await in.recv();
  co_await a.close();
  EXPECT_EQ(pool->stats().used_buffers, 1U);
  std::vector<pooled_buffer> rest;
  while (rest.size() < 127) rest.push_back(co_await filled(*pool, 64 * kib, 9));  // The whole limit.
  rest.clear();
  neighbour = {};
  pool.reset();
  const message unread = co_await in.recv();
  EXPECT_TRUE(same(held, pattern(64 * kib, 1)) && same(unread, pattern(64 * kib, 2)));
}

ROLE(hold_messages) {
  channel in(peer);
  std::vector<message> held;
  for (;;) {
    held.push_back(co_await in.recv());
    co_await in.send({});
  }
}

SHM_TEST(lending, buffers_come_back_when_the_peer_dies) {
  const auto child = start("hold_messages");
  auto peer = co_await door.accept();
  channel out(peer);
  buffer_pool pool(ucx, {.limit = 2 * mib});
  for (std::uint64_t i = 0; i < 2; ++i) {
    auto buffer = co_await filled(pool, mib, i);
    co_await out.lend(std::move(buffer));
    co_await out.recv();
  }
  EXPECT_FALSE(pool.try_acquire(mib));
  child.signal(SIGKILL);
  co_await when_all(pool.acquire(mib), pool.acquire(mib));
  EXPECT_EQ(pool.stats().used_buffers, 0U);
  EXPECT_EQ(pool.stats().reserved_bytes, 2 * mib);
}

}  // namespace
}  // namespace coucx::testing
