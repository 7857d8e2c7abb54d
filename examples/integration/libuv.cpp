#include <coucx/interop/libuv.hpp>
#include <iostream>

#include "self_link.hpp"

/// [libuv]
int main() {
  self_link link;
  coucx::uv_driver driver(uv_default_loop(), link.loop);
  link.loop.spawn(link.peer.tag_recv_message(1), [&](coucx::result<coucx::tag_message> got) {
    std::cout << coucx::as_text(got.value().data) << '\n';
    driver.stop();
  });
  link.loop.spawn(link.peer.tag_send(std::string_view("hello from libuv"), 1),
                  [](coucx::result<> sent) { sent.value(); });
  uv_run(uv_default_loop(), UV_RUN_DEFAULT);
  driver.rethrow();
  return uv_loop_close(uv_default_loop());
}
/// [libuv]
