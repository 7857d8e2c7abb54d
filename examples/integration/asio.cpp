#include <asio/co_spawn.hpp>
#include <asio/io_context.hpp>
#include <asio/use_awaitable.hpp>
#include <coucx/interop/asio.hpp>
#include <iostream>

#include "self_link.hpp"

/// [asio]
asio::awaitable<void> greet(coucx::asio_driver& driver, coucx::endpoint& peer) {
  co_await driver.async(peer.tag_send(std::string_view("hello from Asio"), 1), asio::use_awaitable);
  const auto got = co_await driver.async(peer.tag_recv_message(1), asio::use_awaitable);
  std::cout << coucx::as_text(got.data) << '\n';
}

int main() {
  asio::io_context io;
  self_link link;
  coucx::asio_driver driver(io.get_executor(), link.loop);
  asio::co_spawn(io, greet(driver, link.peer), [&](const std::exception_ptr& failure) {
    driver.stop();
    if (failure) std::rethrow_exception(failure);
  });
  io.run();
}
/// [asio]
