#include <coucx/coucx.hpp>
#include <iostream>

using namespace std::chrono_literals;

constexpr coucx::method_id measure = 1;

coucx::task<> stop_on_signal(coucx::signal_set& signals, coucx::rpc_server& server) {
  co_await signals.wait();
  server.shutdown();
}

void serve(coucx::event_loop& loop, coucx::context& ucx) {
  coucx::rpc_server server;
  server.handle(measure, [](coucx::message line) -> coucx::task<std::size_t> { co_return line.size(); });
  coucx::signal_set signals{SIGINT};
  coucx::acceptor acceptor(loop, ucx, "127.0.0.1", 0);
  std::cout << "listening on " << acceptor.local_address().to_string() << '\n' << std::flush;
  loop.run(coucx::when_all(server.serve(acceptor), stop_on_signal(signals, server)));
}

coucx::task<> ask(coucx::event_loop& loop, coucx::context& ucx, std::uint16_t port, std::string line) {
  auto peer = co_await coucx::connect(loop, ucx, "127.0.0.1", port);
  coucx::rpc_client client(peer);
  const auto length = co_await coucx::with_timeout(1s, client.call<std::size_t>(measure, line));
  std::cout << line << " has " << length << " letters\n";
  co_await peer.close();
}

int main(int argc, char** argv) try {
  coucx::event_loop loop;
  coucx::context ucx;
  if (argc == 3) {
    loop.run(ask(loop, ucx, static_cast<std::uint16_t>(std::stoi(argv[1])), argv[2]));
  } else {
    serve(loop, ucx);
  }
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
