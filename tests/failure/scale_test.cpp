#include <sys/resource.h>

#include <filesystem>
#include <iostream>

#include "harness.hpp"

namespace coucx::testing {
namespace {

using scale = transport_test;

void dawdle(std::minstd_rand& random) {
  // Up to a few microseconds: about as long as the other side takes to arm and fall asleep.
  const auto until = clock::now() + 1ns * (random() % 4 == 0 ? random() % 6000 : 0);
  while (clock::now() < until) {
  }
}

task<> bounce(endpoint& peer, std::uint64_t trips, bool serves) {
  std::minstd_rand random(serves ? 1 : 2);
  for (std::uint64_t trip = 0, got = 0; trip < trips; ++trip) {
    if (serves) co_await peer.tag_send(bytes_of(trip), 1);
    co_await peer.tag_recv(bytes_of(got), 1);
    if (got != trip) ADD_FAILURE();
    dawdle(random);
    if (!serves) co_await peer.tag_send(bytes_of(trip), 1);
  }
  co_await peer.close();
}

ROLE(bounce) {
  loop.set_mode(progress_mode::sleep);
  co_await bounce(peer, argument, false);
}

// The loop has no tick, so one lost wake-up would stall this until the harness's deadline.
TRANSPORT_TEST(scale, a_million_round_trips_in_sleep_mode_never_stall) {
  loop.set_mode(progress_mode::sleep);
  const std::uint64_t trips = over_rdma() ? 5000 : 1'000'000 / (sanitized ? 50 : 1);
  const auto child = start("bounce", trips);
  auto peer = co_await door.accept();
  co_await bounce(peer, trips, true);
}

task<> bounce_with(endpoint peer) { co_await bounce(peer, 200, true); }

TRANSPORT_TEST(scale, many_clients_that_start_together_never_stall) {
  loop.set_mode(progress_mode::sleep);
  std::vector<process> children;
  const std::size_t count = over_rdma() ? 4 : 32;
  children.reserve(count);
  while (children.size() < count) children.push_back(start("bounce", 200));
  task_group sessions;
  for (std::size_t i = 0; i < count; ++i) sessions.spawn(bounce_with(co_await door.accept()));
  co_await sessions.join();
}

task<> echo_once(endpoint& peer) {
  const auto got = co_await peer.am_recv(1);
  co_await got.reply(1, got.header(), got.payload());
}

/// Connects as often as `argument` says to the port that it is told, and echoes once on each connection.
ROLE(open_many) {
  std::uint16_t port = 0;
  co_await peer.tag_recv(bytes_of(port), 0);
  std::vector<endpoint> peers;
  while (peers.size() < argument) peers.push_back(co_await connect(loop, ucx, "127.0.0.1", port));
  task_group echoes;
  for (auto& each : peers) echoes.spawn(echo_once(each));
  co_await echoes.join();
  co_await peer.closed();
}

task<> exchange(endpoint& peer, std::uint64_t seed) {
  const bytes data = pattern(2 * kib, seed);
  const auto [none, reply] = co_await when_all(peer.am_send(1, {}, data), peer.am_recv(1));
  EXPECT_TRUE(same(reply.payload(), data));
}

struct many : transport_test {
  /// Gives the memory that each connection after the first takes in this process, once all have had traffic.
  task<std::size_t> hold(acceptor& entrance, std::size_t count) {
    const auto child = start("open_many", count);
    auto control = co_await door.accept();
    const std::uint16_t port = entrance.port();
    const std::size_t before = resident_bytes();  // The first connection has paid for any shared worker.
    co_await control.tag_send(bytes_of(port), 0);
    std::vector<endpoint> peers;
    while (peers.size() < count) peers.push_back(co_await entrance.accept());
    task_group exchanges;
    for (std::size_t i = 0; i < count; ++i) exchanges.spawn(exchange(peers[i], i));
    co_await exchanges.join();
    const std::size_t each = (std::max(resident_bytes(), before) - before) / count;
    pinned = pinned_bytes();
    transport = transport_of(peers.back());
    std::cout << count << " connections over " << transport << " take " << each << " bytes each; " << pinned
              << " are pinned in all\n";
    co_return each;
  }

  std::size_t pinned = 0;
  std::string transport;
};

/// How many connections over TCP the limit on descriptors allows, up to `wanted`.
std::size_t room_for(std::size_t wanted) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return std::min<std::size_t>(wanted, (limit.rlim_cur - 200) / 2);
}

struct many_on_one_host : many {};
ONLY_OVER("shm", many_on_one_host);

TEST_P(many_on_one_host, a_thousand_connections_take_little_memory) {
  if (sanitized) GTEST_SKIP() << "a sanitizer distorts the memory that is measured";
  if (room_for(7000) < 7000) GTEST_SKIP() << "it needs 14,200 file descriptors";
  if (std::filesystem::space("/dev/shm").available < 3000 * mib) GTEST_SKIP() << "it needs 3 GiB in /dev/shm";
  EXPECT_LE(run(hold(door, 1000)), 1'500'000U);
}

struct many_over_tcp : many {};
ONLY_OVER("tcp", many_over_tcp);

TEST_P(many_over_tcp, ten_thousand_connections_with_traffic_take_little_memory) {
  const std::size_t each = run(hold(door, room_for(sanitized ? 500 : 10'000)));
  if (!sanitized) EXPECT_LE(each, 64'000U);
}

TEST_P(many_over_tcp, five_thousand_connections_share_an_explicit_worker) {
  worker shared(loop, ucx);
  acceptor entrance(shared, "127.0.0.1", 0);
  const std::size_t each = run(hold(entrance, room_for(sanitized ? 500 : 5000)));
  if (!sanitized) EXPECT_LE(each, 64'000U);
}

struct many_with_a_card : many {};
INSTANTIATE_TEST_SUITE_P(, many_with_a_card,
                         ::testing::ValuesIn(rdma_port().empty() ? std::vector<std::string>()
                                                                 : std::vector<std::string>{"cards", "rdma"}),
                         [](const auto& each) { return each.param; });
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(many_with_a_card);

TEST_P(many_with_a_card, connections_take_little_memory_and_on_one_host_pin_none) {
  const std::size_t each = run(hold(door, 40));
  EXPECT_LE(each, over_rdma() ? 500'000U : 1'500'000U);
  EXPECT_EQ(pinned > 0, over_rdma());
  EXPECT_EQ(transport, over_rdma() ? "rdma" : "shm");
}

ROLE(come_and_go) {
  std::uint16_t port = 0;
  co_await peer.tag_recv(bytes_of(port), 0);
  for (std::uint64_t i = 0; i < argument; ++i) {
    auto next = co_await connect(loop, ucx, "127.0.0.1", port);
    co_await exchange(next, i);
    if (i % 2 == 0) co_await next.close();
  }
}

TRANSPORT_TEST(scale, memory_stays_flat_while_clients_come_and_go) {
  if (over_rdma()) co_return;  // Chaos covers that.
  const std::size_t cycles = (sanitized ? 200 : 2000) / (over_shm() ? 2 : 1);
  worker shared(loop, ucx);
  acceptor shared_door(shared, "127.0.0.1", 0);
  for (acceptor* entrance : {&door, &shared_door}) {
    const auto child = start("come_and_go", cycles);
    auto control = co_await door.accept();
    const std::uint16_t port = entrance->port();
    co_await control.tag_send(bytes_of(port), 0);
    std::size_t before = 0;
    for (std::size_t i = 0; i < cycles; ++i) {
      if (i == cycles / 4) before = heap_in_use().total();
      auto peer = co_await entrance->accept();
      co_await echo_once(peer);
      co_await peer.closed();
    }
    EXPECT_LE(heap_in_use().total(), before + (10 * cycles));
  }
}

}  // namespace
}  // namespace coucx::testing
