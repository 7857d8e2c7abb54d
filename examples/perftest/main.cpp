// Measures latency, message rate and bandwidth through the public API, with default settings.

#include <sched.h>

#include <CLI/CLI.hpp>
#include <map>
#include <optional>

#include "gpu.hpp"
#include "session.hpp"

namespace {

using namespace perftest;

std::map<std::string, plan> known_tests() {
  std::map<std::string, plan> tests;
  for (std::size_t i = 0; i < family_names.size(); ++i) {
    plan test{.kind = static_cast<family>(i)};
    if (!test.is_list()) tests[test.name()] = test;
    test.bandwidth = 1;
    if (test.kind < family::fadd) tests[test.name()] = test;
    if (test.kind <= family::stream) tests[std::string(family_names.at(i))] = test;
  }
  return tests;
}

void pin(const std::vector<unsigned>& cores, std::size_t which) {
  if (which >= cores.size()) return;
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cores[which], &set);
  if (::sched_setaffinity(0, sizeof(set), &set) != 0) {
    throw std::system_error(errno, std::system_category(), "pinning to core " + std::to_string(cores[which]));
  }
}

std::vector<std::size_t> sweep(const std::vector<std::size_t>& range, const plan& test) {
  if (range.front() > range.back()) throw std::runtime_error("--size: a sweep must go upwards");
  if (test.kind >= family::fadd && (range.front() != 8 || range.back() != 8)) {
    throw std::runtime_error("--size: atomics are tested at 8 bytes");
  }
  if (test.kind == family::put && test.ping_pong() && range.front() == 0) {
    throw std::runtime_error("--size: put_lat needs at least one byte to watch");
  }
  std::vector<std::size_t> sizes;
  for (std::size_t size = range.front(); size < range.back(); size = std::max<std::size_t>(2 * size, 1))
    sizes.push_back(size);
  sizes.push_back(range.back());
  return sizes;
}

int run(int argc, char** argv) {
  const auto tests = known_tests();
  const std::map<std::string, coucx::progress_mode> modes{{"spin", coucx::progress_mode::spin},
                                                          {"hybrid", coucx::progress_mode::hybrid},
                                                          {"sleep", coucx::progress_mode::sleep}};
  std::string host;
  std::string bind = "127.0.0.1";
  std::uint16_t port = 13337;
  std::string name = "tag_lat";
  std::string progress = "hybrid";
  std::string memory;
  std::string worker = "own";
  std::vector<std::size_t> sizes{8};
  std::vector<unsigned> cores;
  std::uint32_t outstanding = 1;
  std::uint32_t peers = 1;
  std::uint32_t blocks = 2000;
  schedule runs;
  bool local = false;
  bool verify = false;
  const auto count = [](std::int64_t least) { return CLI::Range(least, std::int64_t{1} << 48); };

  CLI::App app("Measures coucx between two processes. Without HOST it is the server for one client.");
  auto* host_option = app.add_option("HOST", host, "The server to test against");
  app.add_flag("--local", local, "Run both sides on loopback")->excludes(host_option);
  app.add_option("--bind", bind, "The address that the server listens on")->capture_default_str();
  app.add_option("-p,--port", port, "The server's port; 0 picks a free one")->capture_default_str();
  app.add_option("-t,--test", name, "What to measure")->check(CLI::IsMember(tests))->capture_default_str();
  app.add_option("-s,--size", sizes, "Bytes in a message or a block, or a sweep by doubling such as 8:4M")
      ->delimiter(':')
      ->expected(1, 2)
      ->allow_extra_args(false)
      ->transform(CLI::AsSizeValue(false).description(""))
      ->check(CLI::Range(std::size_t{0}, max_size));
  app.add_option("-n,--iterations", runs.iterations, "How many to time; by default as many as take --time")
      ->check(count(1));
  app.add_option("--time", runs.seconds, "Seconds to aim for at each size")
      ->check(CLI::Range(0.001, 3600.0))
      ->capture_default_str();
  app.add_option("-w,--warmup", runs.warmup, "Untimed iterations first")
      ->check(count(0))
      ->capture_default_str();
  app.add_option("-o,--outstanding", outstanding, "Operations in flight, in a _bw test")
      ->check(CLI::Range(1U, max_outstanding))
      ->capture_default_str();
  app.add_option("-c,--core", cores, "The core to run on; with --local, a second one for the server")
      ->delimiter(',')
      ->expected(1, 2)
      ->allow_extra_args(false)
      ->check(CLI::Range(0, CPU_SETSIZE - 1));
  app.add_option("--progress", progress, "How both loops wait")
      ->check(CLI::IsMember(modes))
      ->capture_default_str();
  app.add_flag_callback("-e", [&] { progress = "sleep"; }, "The same as --progress sleep");
  app.add_option("--memory", memory,
                 "By default allocated for RMA and atomics, otherwise heap. For cuda, tell the server too")
      ->check(CLI::IsMember({"heap", "allocated", "cuda"}));
  app.add_option("--worker", worker, "The library's own choice, or one explicit worker for all")
      ->check(CLI::IsMember({"own", "shared"}))
      ->capture_default_str();
  app.add_option("--peers", peers, "Connections to spread the messages over")
      ->check(CLI::Range(1U, max_peers))
      ->capture_default_str();
  app.add_option("--blocks", blocks, "Blocks in each list of a _list_bw test")
      ->check(CLI::Range(1U, max_blocks))
      ->capture_default_str();
  app.add_flag("--verify", verify, "Check every payload");
  app.add_flag("--json", runs.json, "Print only one JSON object for each result");
  app.add_flag("--on-demand", runs.on_demand, "Measure once for each line on standard input")
      ->needs("--json");
  CLI11_PARSE(app, argc, argv);

  const auto settle = [&](std::size_t core) {
    pin(cores, core);
    if (memory == "cuda") gpu::start();
  };
  if (host.empty() && !local) {
    settle(0);
    return run_server(bind, port, [&](std::uint16_t chosen) {
      (runs.json ? std::cerr : std::cout) << "listening on " << bind << ':' << chosen << '\n';
    });
  }

  plan test = tests.at(name);
  test.outstanding = test.bandwidth != 0 ? outstanding : 1;
  test.peers = peers;
  test.blocks = test.is_list() ? blocks : 1;
  test.progress = modes.at(progress);
  test.allocated = (memory.empty() ? test.one_sided() : memory == "allocated") ? 1 : 0;
  test.on_gpu = memory == "cuda" ? 1 : 0;
  if (test.on_gpu != 0 && !test.suits_gpu())
    throw std::runtime_error("--memory cuda: " + name + " needs host memory");
  test.verify = verify ? 1 : 0;
  test.shared_worker = worker == "shared" ? 1 : 0;
  runs.sizes = sweep(sizes, test);
  const auto client = [&](std::uint16_t chosen) {
    settle(0);
    return run_client(local ? "127.0.0.1" : host, chosen, test, runs);
  };
  const auto server = [&](const examples::announce& listening) {
    settle(1);
    return run_server("127.0.0.1", 0, listening);
  };
  return local ? examples::run_local_pair("perftest", server, client, false) : client(port);
}

}  // namespace

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  return examples::guarded("perftest", [&] { return run(argc, argv); });
}
