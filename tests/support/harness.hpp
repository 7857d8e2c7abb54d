#pragma once

#include <gtest/gtest.h>

#include <coucx/coucx.hpp>
#include <random>
#include <string>
#include <vector>

#include "process.hpp"

namespace coucx::testing {

using namespace std::chrono_literals;
using namespace std::string_view_literals;

using bytes = std::vector<std::byte>;

inline constexpr std::size_t kib = 1 << 10;
inline constexpr std::size_t mib = 1 << 20;

/// The same seed gives the same bytes.
bytes pattern(std::size_t size, std::uint64_t seed = 0);
bool same(const_buffer left, const_buffer right);

/// "shm" leaves the choice to coucx's defaults; "tcp" and "rdma" rule the others out. "cards" is like "shm",
/// but lets UCX see the RDMA port too. "rails" is like "rdma", with every port.
config config_for(std::string_view transport);
/// The ports that `COUCX_TEST_RDMA` lists, such as "rxe0:1,rxe1:1". Without one, nothing runs over RDMA.
std::string rdma_ports();
/// The first of them.
std::string rdma_port();
/// "rdma" and "rails", as far as there are ports for them.
std::vector<std::string> fabrics_under_test();
std::vector<std::string> transports_under_test();
/// The network interface of an RDMA port.
std::string interface_of(const std::string& port);
/// Where a native listener goes: on that port's address if there is one, since rdmacm needs it.
std::string listener_host();
/// Which of those carries the messages of `peer`; or else UCX's name for what does.
std::string transport_of(const endpoint& peer);

/// The warnings and errors that reached the log sink since the last call.
std::vector<std::string> take_complaints();

/// The error that `op` ends with; zero if it succeeds.
template <operation Op>
task<std::error_code> error_of(Op op) {
  const auto outcome = co_await as_result(std::move(op));
  co_return outcome.error();
}

/// The error that `op` throws, and its text.
template <operation Op>
task<std::pair<std::error_code, std::string>> failure_of(Op op) try {
  co_await op;
  co_return {};
} catch (const std::system_error& failure) {
  co_return {failure.code(), failure.what()};
}

/// The error that `action` throws, and its text.
template <class Action>
std::pair<std::error_code, std::string> thrown_by(Action action) {
  try {
    action();
  } catch (const std::system_error& failure) {
    return {failure.code(), failure.what()};
  }
  return {};
}

template <class Condition>
task<> eventually(Condition holds) {
  while (!holds()) co_await sleep_for(1ms);
}

struct endpoint_pair {
  endpoint a;
  endpoint b;
};

class loop_test : public ::testing::Test {
 protected:
  /// The deadline only turns a hang into a failure.
  template <operation Op>
  auto run(Op op) {
    return loop.run(with_timeout(120s, std::move(op)));
  }

  event_loop loop;
};

/// Runs over each transport under test.
class transport_test : public loop_test, public ::testing::WithParamInterface<std::string> {
 protected:
  [[nodiscard]] static bool over_shm() { return GetParam() == "shm"; }
  [[nodiscard]] static bool over_rdma() { return GetParam() == "rdma" || GetParam() == "rails"; }
  /// What a connection uses that may not use shared memory.
  [[nodiscard]] static std::string network() { return over_rdma() ? GetParam() : "tcp"; }

  /// Both ends in this process.
  task<endpoint_pair> connected() { return connected(ucx, ucx); }
  task<endpoint_pair> connected(const context& of_a, const context& of_b);
  /// Starts a process in `role`, which connects to `door`.
  [[nodiscard]] process start(std::string_view role, std::uint64_t argument = 0) const;
  /// Has the peer send the descriptor of a region on tag 0.
  static task<remote_memory> region_of(endpoint& peer);

  context ucx{config_for(GetParam())};
  acceptor door{loop, ucx, "127.0.0.1", 0};
};

/// What a process does after connecting to the test. `argument` is the test's.
using role = task<> (*)(event_loop& loop, context& ucx, endpoint& peer, std::uint64_t argument);
bool add_role(std::string_view name, role body);
/// A role that is a whole program.
bool add_program(std::string_view name, int (*body)(std::string_view transport, std::uint16_t port));

}  // namespace coucx::testing

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names

/// A test whose body is a coroutine. Use EXPECT_*, since ASSERT_* would `return`.
#define COUCX_TEST_OF(kind, suite, name)      \
  struct suite##_##name : suite {             \
    ::coucx::task<> body();                   \
  };                                          \
  kind(suite##_##name, runs) { run(body()); } \
  ::coucx::task<> suite##_##name::body()

#define LOOP_TEST(suite, name) COUCX_TEST_OF(TEST_F, suite, name)

/// Like LOOP_TEST, over each transport.
#define TRANSPORT_TEST(suite, name) COUCX_TEST_OF(COUCX_TRANSPORT_TEST, suite, name)

#define OVER_EACH_TRANSPORT(fixture)                                                                  \
  INSTANTIATE_TEST_SUITE_P(, fixture, ::testing::ValuesIn(::coucx::testing::transports_under_test()), \
                           [](const auto& each) { return each.param; })

#define COUCX_TRANSPORT_TEST(fixture, name) \
  OVER_EACH_TRANSPORT(fixture);             \
  TEST_P(fixture, name)

/// Like TRANSPORT_TEST, for what concerns only one transport.
#define TCP_TEST(suite, name) COUCX_TEST_OF(COUCX_TCP_TEST, suite, name)
#define SHM_TEST(suite, name) COUCX_TEST_OF(COUCX_SHM_TEST, suite, name)

/// With one rail, and with two.
#define RDMA_TEST(suite, name) COUCX_TEST_OF(COUCX_RDMA_TEST, suite, name)

#define COUCX_RDMA_TEST(fixture, name)                                                             \
  INSTANTIATE_TEST_SUITE_P(, fixture, ::testing::ValuesIn(::coucx::testing::fabrics_under_test()), \
                           [](const auto& each) { return each.param; });                           \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(fixture);                                          \
  TEST_P(fixture, name)

#define ONLY_OVER(transport, fixture)                               \
  INSTANTIATE_TEST_SUITE_P(, fixture, ::testing::Values(transport), \
                           [](const auto& each) { return each.param; })

#define COUCX_TCP_TEST(fixture, name) \
  ONLY_OVER("tcp", fixture);          \
  TEST_P(fixture, name)

#define COUCX_SHM_TEST(fixture, name) \
  ONLY_OVER("shm", fixture);          \
  TEST_P(fixture, name)

#define ROLE(name)                                                                              \
  ::coucx::task<> role_##name(event_loop&, context&, endpoint&, std::uint64_t);                 \
  const bool added_##name = ::coucx::testing::add_role(#name, role_##name);                     \
  ::coucx::task<> role_##name([[maybe_unused]] event_loop& loop, [[maybe_unused]] context& ucx, \
                              [[maybe_unused]] endpoint& peer, [[maybe_unused]] std::uint64_t argument)

/// Awaits an operation, and expects it to fail with `code`.
#define EXPECT_FAILS(code, ...)                                                      \
  do {                                                                               \
    const std::error_code actual = co_await ::coucx::testing::error_of(__VA_ARGS__); \
    EXPECT_TRUE(actual == (code)) << #__VA_ARGS__ << " gave: " << actual.message();  \
  } while (false)

// NOLINTEND(bugprone-macro-parentheses)
