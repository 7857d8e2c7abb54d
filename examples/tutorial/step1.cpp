#include <coucx/coucx.hpp>
#include <iostream>

// Answers each line with its length, until the client has no more.
coucx::task<> measure(coucx::endpoint peer) {
  coucx::channel lines(peer);
  for (;;) {
    const auto line = co_await coucx::as_result(lines.recv());
    if (line.error() == coucx::errc::closed) co_return;
    const std::size_t length = line.value().size();
    co_await lines.send(coucx::bytes_of(length));
  }
}

coucx::task<> serve(coucx::acceptor& acceptor) { co_await measure(co_await acceptor.accept()); }

coucx::task<> ask(coucx::event_loop& loop, coucx::context& ucx, std::uint16_t port, std::string line) {
  auto peer = co_await coucx::connect(loop, ucx, "127.0.0.1", port);
  coucx::channel lines(peer);
  co_await lines.send(line);
  const auto reply = co_await lines.recv();
  std::cout << line << " has " << reply.as<std::size_t>() << " letters\n";
  co_await peer.close();
}

int main() {
  coucx::event_loop loop;
  coucx::context ucx;
  coucx::acceptor acceptor(loop, ucx, "127.0.0.1", 0);
  loop.run(coucx::when_all(serve(acceptor), ask(loop, ucx, acceptor.port(), "coroutine")));
}
