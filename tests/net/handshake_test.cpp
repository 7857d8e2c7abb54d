// Handshakes under pressure: crowds, shortages, and peers that leave in the middle.

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <thread>

#include "harness.hpp"

namespace coucx::testing {
namespace {

using handshakes = transport_test;

task<> echo(endpoint peer) try {
  for (;;) {
    const auto got = co_await peer.am_recv(1);
    co_await got.reply(1, {}, got.payload());
  }
} catch (const error& failure) {
  EXPECT_TRUE(failure.code() == errc::closed || failure.code() == errc::peer_lost ||
              failure.code() == errc::cancelled)
      << failure.what();
}

task<> echo_all(acceptor& entrance) {
  task_group sessions;
  for (;;) sessions.spawn(echo(co_await entrance.accept()));
}

task<> check_echo(endpoint& peer, std::uint64_t seed) {
  const bytes data = pattern(8 + (seed * 997 % 20'000), seed);
  const auto [none, reply] = co_await when_all(peer.am_send(1, {}, data), peer.am_recv(1));
  EXPECT_TRUE(same(reply.payload(), data));
}

/// Who chooses the worker of a server's connections.
enum chooser : std::uint8_t { library, user };

struct server_settings {
  chooser worker = library;
  rlim_t descriptors = 0;  // Zero leaves the limit alone.
};

/// Takes its settings on tag 0, answers with its port, and echoes for every client until we hang up.
ROLE(echo_server) {
  server_settings settings;
  co_await peer.tag_recv(bytes_of(settings), 0);
  const rlimit limit{settings.descriptors, settings.descriptors};
  if (settings.descriptors != 0) ::setrlimit(RLIMIT_NOFILE, &limit);
  std::optional<worker> shared;
  if (settings.worker == user) shared.emplace(loop, ucx);
  acceptor entrance = shared ? acceptor(*shared, "127.0.0.1", 0) : acceptor(loop, ucx, "127.0.0.1", 0);
  const std::uint16_t port = entrance.port();
  co_await peer.tag_send(bytes_of(port), 0);
  co_await when_any(echo_all(entrance), peer.closed());
}

struct with_a_server : transport_test {
  task<> start_server(server_settings settings) {
    server.emplace(start("echo_server"));
    control = co_await door.accept();
    co_await control.tag_send(bytes_of(settings), 0);
    co_await control.tag_recv(bytes_of(port), 0);
  }

  task<> stop_server() {
    co_await control.close();
    const int code = co_await server->wait();
    EXPECT_EQ(code, 0);
  }

  /// Keeps the text of a failure.
  task<endpoint> try_connect() try {
    co_return co_await connect(loop, ucx, "127.0.0.1", port);
  } catch (const error& failure) {
    EXPECT_EQ(failure.code(), errc::no_resources) << failure.what();
    EXPECT_NE(std::string(failure.what()).find("ulimit -n"), std::string::npos) << failure.what();
    co_return endpoint();
  }

  /// Gives those that were not refused for want of descriptors, each checked.
  task<std::vector<endpoint>> connect_at_once(std::size_t count) {
    std::vector<task<endpoint>> connecting;
    while (connecting.size() < count) connecting.push_back(try_connect());
    auto peers = co_await when_all(std::move(connecting));
    std::erase_if(peers, [](const endpoint& each) { return each.native_handle() == nullptr; });
    for (std::size_t i = 0; i < peers.size(); ++i) co_await check_echo(peers[i], i);
    co_return peers;
  }

  std::optional<process> server;
  endpoint control;
  std::uint16_t port = 0;
};

TRANSPORT_TEST(with_a_server, a_burst_of_clients_waits_and_is_served) {
  // Over TCP, there are more than may shake hands and wait for it together.
  const std::size_t count = over_rdma() ? 12 : (over_shm() ? 400 : 2000) / (sanitized ? 4 : 1);
  co_await start_server({});
  const auto peers = co_await connect_at_once(count);
  EXPECT_EQ(peers.size(), count);
  co_await stop_server();
}

TCP_TEST(with_a_server, one_that_runs_out_of_descriptors_says_so_and_recovers) {
  for (const chooser worker : {library, user}) {
    co_await start_server({worker, 256});
    for (int round = 0; round < 3; ++round) {
      auto peers = co_await connect_at_once(200);
      EXPECT_GT(peers.size(), 60U);
      EXPECT_LT(peers.size(), 128U);
      for (auto& each : peers) co_await each.close();
    }
    co_await stop_server();
  }
}

/// Where this process listens, other than on `except`, each with a new socket to connect there.
std::vector<std::pair<detail::descriptor, sockaddr>> sockets_for_listeners(int except) {
  std::vector<std::pair<detail::descriptor, sockaddr>> found;
  for (int fd = 0; fd < 256; ++fd) {
    int listens = 0;
    socklen_t size = sizeof(listens);
    if (fd == except || ::getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) != 0 || listens == 0)
      continue;
    found.emplace_back(detail::descriptor(::socket(AF_INET, SOCK_STREAM, 0), "socket"), sockaddr());
    size = sizeof(sockaddr);
    ::getsockname(fd, &found.back().second, &size);
  }
  return found;
}

// If UCX once fails to accept a connection, that worker never listens again.
TCP_TEST(handshakes, clients_are_served_again_after_the_program_has_used_up_its_descriptors) {
  auto [a, b] = co_await connected();
  task_group echoes;
  echoes.spawn(echo(std::move(b)));
  const auto knocks = sockets_for_listeners(door.native_handle());
  EXPECT_EQ(knocks.size(), 2U);
  rlimit before{};
  ::getrlimit(RLIMIT_NOFILE, &before);
  const rlimit none{0, before.rlim_max};
  ::setrlimit(RLIMIT_NOFILE, &none);
  for (const auto& [fd, address] : knocks) EXPECT_EQ(::connect(fd.get(), &address, sizeof(address)), 0);
  co_await sleep_for(100ms);
  ::setrlimit(RLIMIT_NOFILE, &before);

  auto [c, d] = co_await connected();
  echoes.spawn(echo(std::move(d)));
  co_await check_echo(c, 1);
  co_await check_echo(a, 2);
}

SHM_TEST(with_a_server, a_burst_beyond_its_descriptors_is_refused_by_name) {
  co_await start_server({library, 256});
  const auto peers = co_await connect_at_once(100);
  EXPECT_GT(peers.size(), 10U);
  EXPECT_LT(peers.size(), 100U);
  co_await stop_server();
}

const bool added_patient = add_program("patient_client", [](std::string_view transport, std::uint16_t port) {
  event_loop loop;
  const context ucx(config_for(transport));
  const auto outcome =
      loop.run(as_result(connect(loop, ucx, "127.0.0.1", port, {.handshake_timeout = 100s})));
  EXPECT_TRUE(outcome.error() == errc::refused || outcome.error() == errc::peer_lost)
      << outcome.error().message();
  return 0;
});

// The late client knows our worker's queue by a descriptor number, which the next worker could reuse.
SHM_TEST(handshakes, a_client_that_wakes_after_it_was_given_up_on_disturbs_nobody) {
  const acceptor_options hasty{.connection = {.handshake_timeout = 200ms}};
  acceptor entrance(loop, ucx, "127.0.0.1", 0, hasty);
  process late({own_path(), "--role", "patient_client", GetParam(), std::to_string(entrance.port()), "0"});
  pollfd knock{entrance.native_handle(), POLLIN, 0};
  ::poll(&knock, 1, 60'000);
  std::this_thread::sleep_for(100ms);  // Its request arrives.
  late.stop();
  co_await sleep_for(400ms);

  auto [a, b] = co_await connected();
  task_group echoes;
  echoes.spawn(echo(std::move(b)));
  late.signal(SIGCONT);
  const int code = co_await late.wait();
  EXPECT_EQ(code, 0);
  for (std::uint64_t i = 0; i < 200; ++i) co_await check_echo(a, i);
}

/// Becomes the user that `argument` names, after which no other process may open its descriptors.
ROLE(daemon) {
  if (::setuid(static_cast<uid_t>(argument)) != 0) detail::raise_errno("setuid");
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  acceptor entrance(loop, ucx, "127.0.0.1", 0);
  const std::uint16_t ours = entrance.port();
  std::uint16_t theirs = 0;
  co_await when_all(peer.tag_send(bytes_of(ours), 0), peer.tag_recv(bytes_of(theirs), 0));
  task_group echoes;
  echoes.spawn(echo_all(entrance));
  auto other = co_await connect(loop, ucx, "127.0.0.1", theirs);
  EXPECT_EQ(transport_of(other), "tcp");
  co_await check_echo(other, 1);
  co_await peer.tag_send({}, 1);
  co_await peer.closed();
}

struct daemons : transport_test {
  task<> introduce_two_of_one_user() {
    std::vector<process> children;
    std::array<endpoint, 2> peers;
    std::array<std::uint16_t, 2> ports{};
    for (std::size_t i = 0; i < 2; ++i) {
      children.push_back(start("daemon", 60001));
      peers.at(i) = co_await door.accept();
      co_await peers.at(i).tag_recv(bytes_of(ports.at(i)), 0);
    }
    co_await when_all(peers[0].tag_send(bytes_of(ports[1]), 0), peers[1].tag_send(bytes_of(ports[0]), 0));
    for (auto& each : peers) co_await each.tag_recv(mutable_buffer(), 1);
    for (auto& each : peers) co_await each.close();
    for (auto& each : children) {
      const int code = co_await each.wait();
      EXPECT_EQ(code, 0);
    }
  }
};
ONLY_OVER("shm", daemons);

TEST_P(daemons, that_have_changed_their_user_talk_over_tcp) {
  if (::geteuid() != 0 || sanitized) GTEST_SKIP() << "it needs root, and a leak checker cannot follow setuid";
  run(introduce_two_of_one_user());
}

task<> call_each_other(acceptor& entrance, std::function<task<endpoint>()> dial, endpoint& control) {
  task_group echoes;
  echoes.spawn(echo_all(entrance));
  std::vector<task<endpoint>> connecting;
  while (connecting.size() < 8) connecting.push_back(dial());
  auto peers = co_await when_all(std::move(connecting));
  for (std::size_t i = 0; i < peers.size(); ++i) co_await check_echo(peers[i], i);
  co_await when_all(control.tag_send({}, 1), control.tag_recv(mutable_buffer(), 1));
}

task<> connect_both_ways(event_loop& loop, context& ucx, endpoint& control) {
  worker shared(loop, ucx);
  for (const chooser worker : {library, user}) {
    acceptor entrance =
        worker == user ? acceptor(shared, "127.0.0.1", 0) : acceptor(loop, ucx, "127.0.0.1", 0);
    const std::uint16_t ours = entrance.port();
    std::uint16_t theirs = 0;
    co_await when_all(control.tag_send(bytes_of(ours), 0), control.tag_recv(bytes_of(theirs), 0));
    const std::function<task<endpoint>()> dial = [&] {
      return worker == user ? connect(shared, "127.0.0.1", theirs) : connect(loop, ucx, "127.0.0.1", theirs);
    };
    co_await call_each_other(entrance, dial, control);
  }
  co_await control.close();
}

ROLE(connect_both_ways) { co_await connect_both_ways(loop, ucx, peer); }

TRANSPORT_TEST(handshakes, two_processes_can_connect_to_each_other_at_once) {
  auto child = start("connect_both_ways");
  auto control = co_await door.accept();
  co_await connect_both_ways(loop, ucx, control);
  const int code = co_await child.wait();
  EXPECT_EQ(code, 0);
}

enum entrance_kind : std::uint8_t { default_acceptor, shared_acceptor, native_listener };

task<> knock(task<endpoint> connecting) {
  auto peer = co_await as_result(std::move(connecting));
  EXPECT_NE(peer.error(), errc::timed_out);
  if (peer) co_await peer->closed();
}

/// Knocks several times at each port that it is told, and answers when all of those have ended.
ROLE(knock) {
  worker shared(loop, ucx);
  for (;;) {
    std::uint16_t port = 0;
    co_await peer.tag_recv(bytes_of(port), 0);
    if (port == 0) co_return co_await peer.close();
    task_group knocks;
    for (int i = 0; i < 6; ++i) {
      if (argument == default_acceptor) knocks.spawn(knock(connect(loop, ucx, "127.0.0.1", port)));
      if (argument == shared_acceptor) knocks.spawn(knock(connect(shared, "127.0.0.1", port)));
      if (argument == native_listener)
        knocks.spawn(knock(connect_to_listener(shared, listener_host(), port)));
    }
    co_await knocks.join();
    co_await peer.tag_send({}, 0);
  }
}

TRANSPORT_TEST(handshakes, clients_get_an_error_when_their_server_goes_in_mid_handshake) {
  std::minstd_rand random(1);
  worker shared(loop, ucx);
  for (const entrance_kind kind : {default_acceptor, shared_acceptor, native_listener}) {
    // An explicit worker has a lane that plain peers need, with which UCX 1.13 aborts here.
    if (kind != default_acceptor && over_rdma() && ucx_version().starts_with("1.13")) continue;
    SCOPED_TRACE(int{kind});
    auto child = start("knock", kind);
    auto control = co_await door.accept();
    for (int round = 0; round < (over_rdma() ? 5 : 100); ++round) {
      {
        std::optional<acceptor> ours;
        std::optional<listener> native;
        if (kind == default_acceptor) ours.emplace(loop, ucx, "127.0.0.1", 0);
        if (kind == shared_acceptor) ours.emplace(shared, "127.0.0.1", 0);
        if (kind == native_listener) native.emplace(shared, listener_host(), 0);
        const std::uint16_t port = ours ? ours->port() : native->port();
        co_await control.tag_send(bytes_of(port), 0);
        co_await sleep_for(1us * (random() % (over_rdma() ? 300'000 : 3000)));
        if (round % 2 == 0) std::this_thread::sleep_for(1us * (random() % 500));
      }
      co_await control.tag_recv(mutable_buffer(), 0);
    }
    const std::uint16_t none = 0;
    co_await control.tag_send(bytes_of(none), 0);
    const int code = co_await child.wait();
    EXPECT_EQ(code, 0);
  }
}

}  // namespace
}  // namespace coucx::testing
