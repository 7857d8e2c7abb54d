// What the two sides say on a control connection, between timed runs on the connections under test.

#include "session.hpp"

#include <algorithm>
#include <iostream>

#include "bench.hpp"

namespace perftest {
namespace {

using coucx::task;

template <class T>
task<T> receive(coucx::channel& control) {
  const auto next = co_await control.recv();
  co_return next.template as<T>();
}

void add_link(bench& side, coucx::endpoint peer, bool client) {
  link& added = side.links.emplace_back(link{std::move(peer), side.links.size()});
  if (side.test.kind == family::channel) added.channel = coucx::channel(added.peer);
  if (side.test.kind == family::rpc && client) added.rpc = coucx::rpc_client(added.peer);
}

/// Both sides do this before each round. It ends when the other is ready too.
task<> prepare(bench& side, coucx::channel& control, std::size_t size, bool first) {
  if (first || size != side.size) {
    side.resize(size);
    if (side.test.one_sided()) {
      const auto ours = side.memory.descriptor().serialise();
      co_await control.send(ours);
      const auto theirs = coucx::memory_descriptor::parse(co_await control.recv());
      for (link& each : side.links) each.remote = coucx::remote_memory(each.peer, theirs);
    }
  }
  if (side.test.one_sided() && !side.test.is_list()) clear(side.incoming(0));
  co_await control.send({});
  co_await control.recv();
}

task<> answer_rounds(bench& side, coucx::channel& control) {
  for (bool first = true;; first = false) {
    const auto next = co_await receive<round>(control);
    if (next.iterations == 0) co_return;
    if (next.size > max_size || (next.size == 0 && side.test.kind == family::put && side.test.ping_pong())) {
      throw std::runtime_error("the client asked for an unusable size");
    }
    co_await prepare(side, control, next.size, first);
    co_await respond(side, next.iterations);
  }
}

task<> close_all(bench& side, coucx::endpoint& first) {
  for (link& each : side.links) co_await each.peer.close();
  co_await first.close();
}

task<> serve(coucx::event_loop& loop, coucx::context& ucx, coucx::acceptor& clients, std::string bind) {
  auto client = co_await clients.accept();
  coucx::channel control(client);
  const auto test = co_await receive<plan>(control);
  if (test.kind > family::cswap || test.peers - 1 >= max_peers || test.outstanding - 1 >= max_outstanding ||
      test.blocks - 1 >= max_blocks || (test.on_gpu != 0 && !test.suits_gpu())) {
    throw std::runtime_error("the client asked for an unknown test");
  }
  loop.set_mode(test.progress);
  bench side(ucx, test);
  if (test.shared_worker != 0) side.shared.emplace(loop, ucx);
  auto acceptor = side.shared ? coucx::acceptor(*side.shared, bind, 0) : coucx::acceptor(loop, ucx, bind, 0);
  const std::uint16_t port = acceptor.port();
  co_await control.send(coucx::bytes_of(port));
  while (side.links.size() < test.peers) {
    auto peer = co_await coucx::with_timeout(std::chrono::seconds(15), acceptor.accept());
    add_link(side, std::move(peer), false);
    co_await control.send({});
  }

  coucx::rpc_server echo({.max_concurrent = test.outstanding});
  echo.handle(0, [](coucx::message request) -> task<coucx::message> { co_return request; });
  coucx::task_group services;
  for (link& each : side.links) {
    if (test.kind == family::rpc) services.spawn(echo.serve(each.peer));
  }
  // A receive on a shared worker outlives any one peer, so watch the client as well.
  const auto [done, lost] = co_await coucx::when_any(answer_rounds(side, control), client.closed());
  if (!done) throw coucx::error(*lost, "serving " + client.peer_name());
  echo.shutdown();
  co_await services.join();
  co_await close_all(side, client);
}

task<meter> run_round(bench& side, coucx::channel& control, round next, bool first, bool show_progress) {
  co_await control.send(coucx::bytes_of(next));
  co_await prepare(side, control, next.size, first);
  meter timing(side.test, next, show_progress);
  co_await drive(side, next.iterations, timing);
  co_return std::move(timing);
}

task<> run_rounds(bench& side, coucx::channel& control, const schedule& runs) {
  const std::string transport = side.links.front().peer.transports().front();
  if (!runs.json) {
    std::cout << side.test.name() << " over " << transport << ", UCX " << coucx::ucx_version() << ", "
              << side.test.outstanding << " outstanding\n";
  }
  std::vector<std::string> rows;
  bool first = true;
  for (const std::size_t size : runs.sizes) {
    round next{size, runs.warmup};
    if (next.iterations > 0) co_await run_round(side, control, next, std::exchange(first, false), false);
    next.iterations = runs.iterations;
    // Trial runs grow until one is long enough to predict from.
    for (round trial{size, side.test.peers}; next.iterations == 0; trial.iterations *= 4) {
      const auto timing = co_await run_round(side, control, trial, std::exchange(first, false), false);
      if (timing.seconds() < runs.seconds / 8 || trial.iterations < 4 * side.test.peers) continue;
      next.iterations = 1 + static_cast<std::uint64_t>(static_cast<double>(trial.iterations) * runs.seconds /
                                                       timing.seconds());
    }
    if (runs.on_demand) {
      const round warmup{size, 1 + (next.iterations / 8)};
      for (std::string line; std::getline(std::cin, line);) {
        co_await run_round(side, control, warmup, std::exchange(first, false), false);
        auto timing = co_await run_round(side, control, next, false, false);
        std::cout << timing.report(transport, true) << '\n';
      }
      continue;
    }
    auto timing = co_await run_round(side, control, next, std::exchange(first, false), !runs.json);
    rows.push_back(timing.report(transport, runs.json));
    if (runs.json) std::cout << rows.back() << '\n';
    if (!runs.json && runs.sizes.size() > 1) std::cout << "  " << size << " B done\n";
  }
  if (runs.json) co_return;
  std::cout << meter::table_heading() << '\n';
  for (const auto& row : rows) std::cout << row << '\n';
}

task<> ask(coucx::event_loop& loop, coucx::context& ucx, std::string host, std::uint16_t port, plan test,
           const schedule& runs) {
  auto server = co_await coucx::connect(loop, ucx, host, port);
  coucx::channel control(server);
  co_await control.send(coucx::bytes_of(test));
  const auto data_port = co_await receive<std::uint16_t>(control);
  bench side(ucx, test);
  if (test.shared_worker != 0) side.shared.emplace(loop, ucx);
  while (side.links.size() < test.peers) {
    auto connecting = side.shared ? coucx::connect(*side.shared, host, data_port)
                                  : coucx::connect(loop, ucx, host, data_port);
    add_link(side, co_await connecting, true);
    co_await control.recv();  // Both sides number their links alike.
  }
  const auto [done, lost] = co_await coucx::when_any(run_rounds(side, control, runs), server.closed());
  if (!done) throw coucx::error(*lost, "testing with " + server.peer_name());
  const round last;
  co_await control.send(coucx::bytes_of(last));
  co_await server.closed();
  co_await close_all(side, server);
}

}  // namespace

int run_server(const std::string& bind, std::uint16_t port, const examples::announce& listening) {
  coucx::event_loop loop;
  coucx::context ucx;
  coucx::acceptor clients(loop, ucx, bind, port);
  listening(clients.port());
  loop.run(serve(loop, ucx, clients, bind));
  return 0;
}

int run_client(const std::string& host, std::uint16_t port, const plan& test, const schedule& runs) {
  coucx::event_loop loop({.mode = test.progress});
  coucx::context ucx;
  loop.run(ask(loop, ucx, host, port, test, runs));
  return 0;
}

}  // namespace perftest
