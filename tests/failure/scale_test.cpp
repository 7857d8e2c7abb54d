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
  const std::uint64_t trips = sanitized ? 20'000 : 1'000'000;
  const auto child = start("bounce", trips);
  auto peer = co_await door.accept();
  co_await bounce(peer, trips, true);
}

task<> bounce_with(endpoint peer) { co_await bounce(peer, 200, true); }

TRANSPORT_TEST(scale, many_clients_that_start_together_never_stall) {
  loop.set_mode(progress_mode::sleep);
  std::vector<process> children;
  children.reserve(32);
  for (int i = 0; i < 32; ++i) children.push_back(start("bounce", 200));
  task_group sessions;
  for (int i = 0; i < 32; ++i) sessions.spawn(bounce_with(co_await door.accept()));
  co_await sessions.join();
}

task<> echo_once(endpoint& peer) {
  const auto got = co_await peer.am_recv(1);
  co_await got.reply(1, got.header(), got.payload());
}

/// Opens `argument` connections; on a shared worker if that is odd.
ROLE(open_many) {
  std::uint16_t port = 0;
  co_await peer.tag_recv(bytes_of(port), 0);
  worker shared(loop, ucx);
  std::vector<endpoint> peers;
  while (peers.size() < argument) {
    auto connecting =
        argument % 2 == 1 ? connect(shared, "127.0.0.1", port) : connect(loop, ucx, "127.0.0.1", port);
    peers.push_back(co_await connecting);
  }
  for (auto& each : peers) co_await echo_once(each);
  co_await peer.closed();
}

struct many : transport_test {
  /// Gives the memory that each connection takes in this process.
  task<std::size_t> hold(acceptor& entrance, std::size_t count) {
    const auto child = start("open_many", count);
    auto control = co_await door.accept();
    const std::uint16_t port = entrance.port();
    const std::size_t before = resident_bytes();
    co_await control.tag_send(bytes_of(port), 0);
    std::vector<endpoint> peers;
    while (peers.size() < count) peers.push_back(co_await entrance.accept());
    const bytes data = pattern(2 * kib);
    for (auto& each : peers) {
      const auto [none, reply] = co_await when_all(each.am_send(1, {}, data), each.am_recv(1));
      EXPECT_TRUE(same(reply.payload(), data));
    }
    const std::size_t each = (resident_bytes() - before) / count;
    std::cout << count << " connections take " << each << " bytes each\n";
    co_return each;
  }
};

INSTANTIATE_TEST_SUITE_P(, many, ::testing::Values("shm"), [](const auto& each) { return each.param; });

bool has_descriptors(rlim_t wanted) {
  rlimit limit{};
  return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur >= wanted;
}

TEST_P(many, a_thousand_connections_on_their_own_workers_take_little_memory) {
  if (sanitized) GTEST_SKIP() << "a sanitizer distorts the memory that is measured";
  if (!has_descriptors(16000)) GTEST_SKIP() << "it needs 16,000 file descriptors";
  if (std::filesystem::space("/dev/shm").available < 3000 * mib) GTEST_SKIP() << "it needs 3 GiB in /dev/shm";
  EXPECT_LE(run(hold(door, 1000)), 1'500'000U);
}

TEST_P(many, five_thousand_connections_share_one_worker) {
  if (!has_descriptors(16000)) GTEST_SKIP() << "it needs 16,000 file descriptors";
  worker shared(loop, ucx);
  acceptor entrance(shared, "127.0.0.1", 0);
  run(hold(entrance, sanitized ? 501 : 5001));
}

}  // namespace
}  // namespace coucx::testing
