#include <coucx/coucx.hpp>

constexpr coucx::tag_t greeting = 1;

coucx::task<> echo(coucx::acceptor& acceptor) {
  auto peer = co_await acceptor.accept();
  std::array<char, 64> text;
  const auto got = co_await peer.tag_recv(text, greeting);
  co_await peer.tag_send(std::span(text).first(got.size), greeting);
  co_await peer.close();
}

coucx::task<> ask(coucx::event_loop& loop, coucx::context& ucx, std::uint16_t port) {
  auto peer = co_await coucx::connect(loop, ucx, "127.0.0.1", port);
  co_await peer.tag_send(std::string_view("hello"), greeting);
  std::array<char, 64> reply;
  co_await coucx::with_timeout(std::chrono::seconds(1), peer.tag_recv(reply, greeting));
  co_await peer.close();
}

int main() {
  coucx::event_loop loop;
  coucx::context ucx;
  coucx::acceptor acceptor(loop, ucx, "127.0.0.1", 0);
  loop.run(coucx::when_all(echo(acceptor), ask(loop, ucx, acceptor.port())));
}
