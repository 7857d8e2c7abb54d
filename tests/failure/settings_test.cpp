// Every setting that people really use must work, or be refused by name, whether one side has it or both.

#include <sys/epoll.h>

#include <iostream>
#include <regex>

#include "exchange.hpp"
#include "harness.hpp"
#include "io/tcp_socket.hpp"

namespace coucx::testing {
namespace {

constexpr std::array<std::size_t, 6> sizes{1, 900, 9 * kib, 59 * kib, 70 * kib, 4200 * kib};
constexpr int refused_by_name = 10;
constexpr const char* name_variable = "COUCX_TEST_SETTING";
constexpr const char* way_variable = "COUCX_TEST_WAY";

task<> exchange_with(site& here, task<endpoint> connecting, bool is_server) {
  co_await exchange_everything(here, co_await connecting, is_server, sizes);
}

/// A server tells the test its port through a plain socket.
int be_side(std::string_view transport, std::uint16_t port, bool is_server) try {
  event_loop loop;
  config settings;
  if (transport == "tcp" && !settings.get("TLS")) settings.modify("TLS", "tcp");
  site here(loop, std::move(settings), static_cast<way>(std::stoi(std::getenv(way_variable))));
  if (is_server) {
    const std::uint16_t own = here.listen();
    auto test = loop.run(detail::tcp_socket::connect("127.0.0.1", port));
    loop.run(test.write(bytes_of(own)));
  }
  loop.run(with_timeout(30s, exchange_with(here, is_server ? here.accept() : here.dial(port), is_server)));
  return 0;
} catch (const error& failure) {
  const bool is_refusal = failure.code() == errc::incompatible || failure.code() == errc::invalid_argument ||
                          failure.code() == errc::refused;
  std::cerr << failure.what() << '\n';
  return is_refusal &&
                 std::string_view(failure.what()).find(std::getenv(name_variable)) != std::string_view::npos
             ? refused_by_name
             : 1;
}

const bool added =
    add_program("settings_server", [](std::string_view transport,
                                      std::uint16_t port) { return be_side(transport, port, true); }) &&
    add_program("settings_client", [](std::string_view transport, std::uint16_t port) {
      return be_side(transport, port, false);
    });

struct settings : loop_test, ::testing::WithParamInterface<std::string> {
  static process start(const char* side, const char* transport, way how, std::uint16_t port,
                       bool has_setting) {
    const std::string name = GetParam().substr(0, GetParam().find('='));
    // An error may name the option with another of its prefixes.
    const std::string option = std::regex_replace(name, std::regex("^(MM|POSIX|TCP)_"), "");
    std::vector<std::string> environment{name_variable + ('=' + option),
                                         way_variable + ('=' + std::to_string(static_cast<int>(how)))};
    if (has_setting) environment.push_back("UCX_" + GetParam());
    return process({own_path(), "--role", side, transport, std::to_string(port), "0"}, environment);
  }

  static task<std::uint16_t> port_from(const detail::tcp_socket& listening) {
    co_await detail::until_ready(listening.fd(), EPOLLIN, "the server");
    auto server = listening.try_accept();
    std::uint16_t port = 0;
    co_await server->read(bytes_of(port));
    co_return port;
  }

  static task<> try_pair(const char* transport, way how, bool on_server, bool on_client) {
    const auto listening = detail::tcp_socket::listen("127.0.0.1", 0, false);
    auto server = start("settings_server", transport, how, listening.address().port(), on_server);
    const auto [port, early_end] = co_await when_any(port_from(listening), server.wait());
    std::string trace = std::string(transport) + ", way " + std::to_string(static_cast<int>(how));
    trace += std::string(on_server ? ", on the server" : "") + (on_client ? ", on the client" : "");
    if (early_end) {
      EXPECT_EQ(*early_end, refused_by_name) << trace;
      co_return;
    }
    auto client = start("settings_client", transport, how, *port, on_client);
    const int clients = co_await client.wait();
    EXPECT_TRUE(clients == 0 || clients == refused_by_name) << trace << ": " << clients;
    if (clients != 0) co_return;
    const int servers = co_await server.wait();
    EXPECT_EQ(servers, 0) << trace;
  }
};

INSTANTIATE_TEST_SUITE_P(
    , settings,
    ::testing::Values(
        // Transports.
        "TLS=all", "TLS=tcp,self", "TLS=sm,tcp", "TLS=sysv,tcp", "TLS=posix,cma,tcp,self", "TLS=^posix",
        "TLS=^sm", "POSIX_USE_PROC_LINK=n", "MM_ERROR_HANDLING=n", "MM_ERROR_HANDLING=y", "UNIFIED_MODE=y",
        "ADDRESS_VERSION=v2",
        // Thresholds.
        "RNDV_THRESH=0", "RNDV_THRESH=8192", "RNDV_THRESH=256k", "RNDV_THRESH=inf", "RNDV_THRESH=auto",
        "ZCOPY_THRESH=0", "ZCOPY_THRESH=inf", "BCOPY_THRESH=1k",
        // Segments and queues.
        "MM_SEG_SIZE=2k", "MM_SEG_SIZE=60k", "MM_FIFO_SIZE=8", "MM_FIFO_SIZE=1024", "MM_FIFO_ELEM_SIZE=128",
        "MM_FIFO_MAX_POLL=256", "MM_RX_BUFS_GROW=16", "TCP_TX_SEG_SIZE=8k", "TCP_TX_SEG_SIZE=1m",
        "TCP_RX_SEG_SIZE=1m", "TCP_RX_SEG_SIZE=8k", "TCP_SNDBUF=64k", "TCP_RCVBUF=64k", "TCP_MAX_POLL=16",
        "RX_MPOOL_SIZES=64,1K",
        // Protocols.
        "PROTO_ENABLE=y", "PROTO_ENABLE=n", "RNDV_SCHEME=get_zcopy", "RNDV_SCHEME=put_zcopy",
        "MAX_RNDV_RAILS=1", "MAX_EAGER_RAILS=2", "TCP_PUT_ENABLE=y", "TCP_PUT_ENABLE=n", "TCP_NODELAY=n",
        "TCP_CONN_NB=n", "KEEPALIVE_INTERVAL=10ms", "PROTO_INDIRECT_ID=off", "MEMTYPE_CACHE=n",
        "MEM_EVENTS=n", "ADAPTIVE_PROGRESS=n", "USE_MT_MUTEX=y"),
    [](const auto& each) {
      return std::regex_replace(std::regex_replace(each.param, std::regex("\\^"), "not_"), std::regex("\\W"),
                                "_");
    });

TEST_P(settings, work_or_are_refused_by_name) {
  // Each side has it alone in some of these. COUCX_TEST_EVERYTHING tries every combination.
  const bool everything = std::getenv("COUCX_TEST_EVERYTHING") != nullptr;
  unsigned turn = 0;
  for (const auto& [transport, how] : {std::pair("shm", way::chosen),
                                       {"tcp", way::chosen},
                                       {"tcp", way::shared_worker},
                                       {"tcp", way::listener},
                                       {"shm", way::by_address},
                                       {"shm", way::shared_fate}}) {
    if (how != way::chosen && !everything) return;
    run(try_pair(transport, how, true, true));
    for (const bool on_server : {false, true}) {
      if (everything || on_server == (turn % 2 == 0)) run(try_pair(transport, how, on_server, !on_server));
    }
    ++turn;
  }
}

}  // namespace
}  // namespace coucx::testing
