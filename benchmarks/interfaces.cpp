// tag_lat and tag_bw through each way of calling coucx. Both sides use it for every message, except that
// only the client uses another thread.
//
//   --via direct | task | result | timeout | when_all | callback | asio | libuv | thread

#include <asio/co_spawn.hpp>
#include <asio/io_context.hpp>
#include <asio/use_awaitable.hpp>
#include <coucx/coucx.hpp>
#include <coucx/interop/asio.hpp>
#include <coucx/interop/libuv.hpp>
#include <thread>

#include "connected.hpp"

namespace {

using namespace std::chrono_literals;
using coucx::task;

/// One side's part in a run, as a series of steps that each send or receive one message.
struct script {
  [[nodiscard]] std::uint64_t steps() const { return one_way ? count + 1 : 2 * count; }
  /// A one-way run ends with a confirmation in the other direction.
  [[nodiscard]] bool sends(std::uint64_t step) const {
    return client == (one_way ? step < count : step % 2 == 0);
  }
  [[nodiscard]] auto send() const { return peer.tag_send(bytes, 1); }
  [[nodiscard]] auto recv() const { return peer.tag_recv(bytes, 1); }

  coucx::endpoint& peer;
  coucx::mutable_buffer bytes;
  bool client;
  bool one_way;
  std::uint64_t count;
};

template <class Wrap>
task<> perform(script part, Wrap wrap) {
  for (std::uint64_t step = 0, steps = part.steps(); step < steps; ++step) {
    if (part.sends(step)) {
      co_await wrap([&] { return part.send(); });
    } else {
      co_await wrap([&] { return part.recv(); });
    }
  }
}

template <class Make>
task<> nested(Make make) {
  co_await make();
}

task<> directly(script part) {
  return perform(part, [](auto make) { return make(); });
}

task<> with_results(script part) {
  for (std::uint64_t step = 0, steps = part.steps(); step < steps; ++step) {
    if (part.sends(step)) {
      const auto sent = co_await coucx::as_result(part.send());
      harness::require(static_cast<bool>(sent), "send");
    } else {
      const auto received = co_await coucx::as_result(part.recv());
      harness::require(static_cast<bool>(received), "receive");
    }
  }
}

class with_callbacks {
 public:
  with_callbacks(coucx::event_loop& loop, const script& part) : loop_(loop), part_(part) {}

  void run() {
    advance();
    loop_.run(finished_.wait());
  }

 private:
  // A callback may run before spawn() returns, so this loops instead of recursing.
  void advance() {
    const auto done = [this](const auto& outcome) {
      harness::require(static_cast<bool>(outcome), "an operation");
      waiting_ = false;
      if (!advancing_) advance();
    };
    for (advancing_ = true; !waiting_ && step_ < part_.steps();) {
      waiting_ = true;
      part_.sends(step_++) ? loop_.spawn(part_.send(), done) : loop_.spawn(part_.recv(), done);
    }
    advancing_ = false;
    if (!waiting_) finished_.set();
  }

  coucx::event_loop& loop_;
  script part_;
  std::uint64_t step_ = 0;
  bool waiting_ = false;
  bool advancing_ = false;
  coucx::event finished_;
};

asio::awaitable<void> in_asio(coucx::asio_driver& driver, script part) {
  for (std::uint64_t step = 0; step < part.steps(); ++step) {
    if (part.sends(step)) {
      co_await driver.async(part.send(), asio::use_awaitable);
    } else {
      co_await driver.async(part.recv(), asio::use_awaitable);
    }
  }
  driver.stop();
}

void through_asio(coucx::event_loop& loop, const script& part) {
  asio::io_context io(ASIO_CONCURRENCY_HINT_UNSAFE);
  coucx::asio_driver driver(io.get_executor(), loop);
  asio::co_spawn(io, in_asio(driver, part),
                 [](const std::exception_ptr& failure) { harness::require(!failure, "Asio"); });
  io.run();
}

void through_libuv(coucx::event_loop& loop, const script& part) {
  coucx::uv_driver driver(uv_default_loop(), loop);
  loop.spawn(directly(part), [&](coucx::result<> outcome) {
    harness::require(static_cast<bool>(outcome), "libuv");
    driver.stop();
  });
  uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}

// The caller waits for each message's future, on the loop's core.
void from_another_thread(coucx::event_loop& loop, const script& part) {
  const std::jthread caller([&] {
    for (std::uint64_t step = 0; step < part.steps(); ++step) {
      if (part.sends(step)) {
        coucx::submit(loop, [&] { return part.send(); }).get();
      } else {
        coucx::submit(loop, [&] { return part.recv(); }).get();
      }
    }
    loop.stop();
  });
  loop.run();
}

void run_via(const std::string& via, coucx::event_loop& loop, const script& part) {
  if (via == "task") return loop.run(perform(part, [](auto make) { return nested(make); }));
  if (via == "result") return loop.run(with_results(part));
  if (via == "timeout")
    return loop.run(perform(part, [](auto make) { return coucx::with_timeout(10s, make()); }));
  if (via == "when_all") return loop.run(perform(part, [](auto make) { return coucx::when_all(make()); }));
  if (via == "callback") return with_callbacks(loop, part).run();
  if (via == "asio") return through_asio(loop, part);
  if (via == "libuv") return through_libuv(loop, part);
  if (via == "thread" && part.client) return from_another_thread(loop, part);
  harness::require(via == "direct" || via == "thread", "--via");
  loop.run(directly(part));
}

}  // namespace

int main(int argc, char** argv) {
  const auto chosen = harness::parse(argc, argv);
  const harness::side pair(chosen);
  harness::connector sides(pair);
  auto peer = sides.next();
  harness::buffer room(chosen.size);
  const auto agree = [&](std::uint64_t count) { return pair.agree(count, [&] { sides.loop.poll(); }); };
  harness::measure(chosen, pair.client(), agree, [&](std::uint64_t count) {
    run_via(chosen.via, sides.loop,
            {peer, {room.data(), chosen.size}, pair.client(), chosen.bandwidth(), count});
  });
}
