#include <coucx/coucx.hpp>
#include <iostream>
#include <thread>

/// [threads]
// Each thread has a loop and an acceptor on the same port, and the kernel deals the clients out.
struct server_thread {
  server_thread(const coucx::context& ucx, std::uint16_t port)
      : clients(loop, ucx, "127.0.0.1", port, {.share_port = true}) {
    server.handle<int>(0,
                       [](int number) { return coucx::run_blocking([number] { return number * number; }); });
    serving = coucx::submit(loop, [this] { return server.serve(clients); });
    thread = std::jthread([this] { loop.run(); });
  }

  void shut_down() {
    loop.post([this] { server.shutdown(); });
    serving.wait();
    loop.stop();
    serving.get();
  }

  coucx::event_loop loop;
  coucx::acceptor clients;
  coucx::rpc_server server;
  std::future<void> serving;
  std::jthread thread;
};
/// [threads]

coucx::task<int> square(coucx::event_loop& loop, const coucx::context& ucx, std::uint16_t port, int number) {
  auto peer = co_await coucx::connect(loop, ucx, "127.0.0.1", port);
  coucx::rpc_client client(peer);
  const int reply = co_await client.call<int>(0, number);
  co_await peer.close();
  co_return reply;
}

int main() {
  const coucx::context ucx;
  server_thread first(ucx, 0);
  server_thread second(ucx, first.clients.port());
  coucx::event_loop loop;
  int sum = 0;
  /// [stop_token]
  const std::stop_source stop;  // Any thread may call stop.request_stop().
  for (int number = 1; number <= 8; ++number) {
    sum +=
        loop.run(coucx::with_stop_token(stop.get_token(), square(loop, ucx, first.clients.port(), number)));
  }
  /// [stop_token]
  first.shut_down();
  second.shut_down();
  std::cout << "the sum of squares is " << sum << '\n';
}
