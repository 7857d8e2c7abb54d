#include <poll.h>

#include <iostream>

#include "self_link.hpp"

/// [coroutine]
// Any coroutine type can await coucx operations. This one starts at once, and frees itself at its end.
struct eager {
  struct promise_type {
    static eager get_return_object() { return {}; }
    static std::suspend_never initial_suspend() { return {}; }
    static std::suspend_never final_suspend() noexcept { return {}; }
    static void return_void() {}
    static void unhandled_exception() { std::terminate(); }
  };
};

eager greet(coucx::endpoint& peer, bool& done) {
  co_await peer.tag_send(std::string_view("hello from poll"), 1);
  const auto got = co_await peer.tag_recv_message(1);
  std::cout << coucx::as_text(got.data) << '\n';
  done = true;
}
/// [coroutine]

int main() {
  self_link link;
  bool done = false;
  greet(link.peer, done);
  /// [poll]
  pollfd watched{link.loop.descriptor(), POLLIN, 0};
  while (!done) {  // NOLINT(bugprone-infinite-loop): poll() resumes greet()
    if (::poll(&watched, 1, -1) > 0) link.loop.poll();
  }
  /// [poll]
}
