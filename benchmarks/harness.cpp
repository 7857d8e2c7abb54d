#include "harness.hpp"

#include <CLI/CLI.hpp>
#include <cstring>
#include <iostream>
#include <nlohmann/json.hpp>

namespace harness {

void require(bool holds, const char* what) {
  if (holds) return;
  std::cerr << what << " failed\n";
  std::_Exit(1);
}

settings parse(int argc, char** argv) {
  settings chosen;
  CLI::App app("One side of a comparison with perftest, whose options these are.");
  app.add_option("-t", chosen.test);
  app.add_option("-s", chosen.size);
  app.add_option("-o", chosen.outstanding)->check(CLI::PositiveNumber);
  app.add_option("-c", chosen.cores)->delimiter(',')->expected(2);
  app.add_option("--peers", chosen.peers)->check(CLI::PositiveNumber);
  app.add_option("--blocks", chosen.blocks)->check(CLI::PositiveNumber);
  app.add_option("--segment", chosen.segment);
  app.add_option("-n", chosen.iterations);
  app.add_option("--time", chosen.seconds);
  app.add_option("--memory", chosen.memory);
  app.add_option("--progress", chosen.progress);
  app.add_option("--via", chosen.via);
  app.add_flag("--on-demand", chosen.on_demand);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& failure) {
    std::exit(app.exit(failure));
  }
  return chosen;
}

void pin(unsigned core) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(core, &set);
  require(::sched_setaffinity(0, sizeof(set), &set) == 0, "sched_setaffinity");
}

side::side(const settings& chosen) {
  ::setenv("UCX_NET_DEVICES", "lo", 0);
  std::array<int, 2> pair{};
  require(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair.data()) == 0, "socketpair");
  child_ = ::fork();
  require(child_ >= 0, "fork");
  if (!client()) ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  socket_ = pair.at(client() ? 0 : 1);
  ::close(pair.at(client() ? 1 : 0));
  pin(chosen.cores.at(client() ? 0 : 1));
}

side::~side() {
  ::close(socket_);
  if (client()) ::waitpid(child_, nullptr, 0);
}

std::vector<std::byte> side::exchange(std::span<const std::byte> ours,
                                      const std::function<void()>& idle) const {
  require(::send(socket_, ours.data(), ours.size(), 0) > 0, "send");
  std::vector<std::byte> theirs(65536);
  ssize_t size = 0;
  while ((size = ::recv(socket_, theirs.data(), theirs.size(), idle ? MSG_DONTWAIT : 0)) < 0) {
    require(errno == EAGAIN || errno == EINTR, "recv");
    if (idle) idle();
  }
  require(size > 0, "the other side");
  theirs.resize(static_cast<std::size_t>(size));
  return theirs;
}

std::uint64_t side::agree(std::uint64_t ours, const std::function<void()>& idle) const {
  const auto theirs = exchange(std::as_bytes(std::span(&ours, 1)), idle);
  if (!client()) std::memcpy(&ours, theirs.data(), sizeof(ours));
  return ours;
}

namespace {

void print(const settings& chosen, std::uint64_t count, double seconds) {
  const std::string family = chosen.family();
  const bool ping_pong = !chosen.bandwidth() && family != "get" && family != "fadd" && family != "cswap";
  const double trips = static_cast<double>(count) * (ping_pong ? 2 : 1);
  const double rate = (family == "rpc" ? static_cast<double>(count) : trips) / seconds;
  const nlohmann::ordered_json result{
      {"test", chosen.test}, {"size", chosen.size},
      {"iterations", count}, {"latency_us", seconds * 1e6 / trips},
      {"msg_per_s", rate},   {"bytes_per_s", rate * static_cast<double>(chosen.size * chosen.blocks)}};
  std::cout << result.dump() << '\n' << std::flush;
}

}  // namespace

void measure(const settings& chosen, bool client, const std::function<std::uint64_t(std::uint64_t)>& agree,
             const std::function<void(std::uint64_t)>& run) {
  if (!client) {
    while (const std::uint64_t count = agree(0)) run(count);
    return;
  }
  if (chosen.iterations != 0) {
    run(agree(chosen.iterations));
    agree(0);
    return;
  }
  const auto time = [&](std::uint64_t count) {
    agree(count);
    const auto start = std::chrono::steady_clock::now();
    run(count);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  time(4 * chosen.peers);
  std::uint64_t count = 4 * chosen.peers;
  double seconds = 0;
  while ((seconds = time(count)) < chosen.seconds / 8) count *= 4;
  count = 1 + static_cast<std::uint64_t>(static_cast<double>(count) * chosen.seconds / seconds);
  if (!chosen.on_demand) print(chosen, count, time(count));
  for (std::string line; chosen.on_demand && std::getline(std::cin, line);) {
    time(1 + (count / 8));
    print(chosen, count, time(count));
  }
  agree(0);
}

}  // namespace harness
