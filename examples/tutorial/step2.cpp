#include <coucx/coucx.hpp>
#include <iostream>

using namespace std::chrono_literals;

/// [server]
// One client's silence or death ends its own connection, and nothing else.
coucx::task<> measure(coucx::endpoint peer) try {
  coucx::channel lines(peer);
  for (;;) {
    const auto line = co_await coucx::with_timeout(30s, lines.recv());
    const std::size_t length = line.size();
    co_await coucx::with_timeout(30s, lines.send(coucx::bytes_of(length)));
  }
} catch (const coucx::error& failure) {
  if (failure.code() != coucx::errc::closed) std::cerr << failure.what() << '\n';
}

coucx::task<> accept_all(coucx::acceptor& acceptor, coucx::task_group& clients) {
  for (;;) clients.spawn(measure(co_await acceptor.accept()));
}

coucx::task<> serve(coucx::acceptor& acceptor) {
  coucx::task_group clients;
  clients.spawn(accept_all(acceptor, clients));
  co_await clients.join();
}
/// [server]

coucx::task<> ask(coucx::event_loop& loop, coucx::context& ucx, std::uint16_t port, std::string line) {
  auto peer = co_await coucx::connect(loop, ucx, "127.0.0.1", port);
  coucx::channel lines(peer);
  co_await lines.send(line);
  const auto reply = co_await lines.recv();
  std::cout << line << " has " << reply.as<std::size_t>() << " letters\n";
  co_await peer.close();
}

/// [main]
int main() {
  coucx::event_loop loop;
  coucx::context ucx;
  coucx::acceptor acceptor(loop, ucx, "127.0.0.1", 0);
  auto clients = coucx::when_all(ask(loop, ucx, acceptor.port(), "coroutine"),
                                 ask(loop, ucx, acceptor.port(), "worker"));
  loop.run(coucx::when_any(serve(acceptor), std::move(clients)));
}
/// [main]
