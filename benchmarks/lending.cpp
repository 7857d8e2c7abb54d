// lending.hpp's work on coucx.

#include "lending.hpp"

#include "connected.hpp"

namespace {

using namespace coucx;

task<> stream(channel& pipe, buffer_pool& pool, bool client, std::size_t size, std::uint64_t count) {
  for (; count > 0; --count) {
    if (client) {
      auto buffer = co_await pool.acquire(size);
      harness::write_all(buffer.data(), size, count);
      co_await pipe.lend(std::move(buffer));
    } else {
      const message got = co_await pipe.recv();
      harness::read_all(got.data(), got.size(), count);
    }
  }
  if (client) co_await pipe.recv();
  if (!client) co_await pipe.send({});
}

task<> ping_pong(channel& pipe, buffer_pool& pool, bool client, std::size_t size, std::uint64_t count) {
  for (; count > 0; --count) {
    if (!client) co_await pipe.recv();
    auto buffer = co_await pool.acquire(size);
    co_await pipe.lend(std::move(buffer));
    if (client) co_await pipe.recv();
  }
}

}  // namespace

int main(int argc, char** argv) {
  const auto chosen = harness::parse(argc, argv);
  const harness::side pair(chosen);
  harness::connector sides(pair);
  auto peer = sides.next();
  channel pipe(peer);
  // One more for each side to work on.
  buffer_pool pool(sides.ucx, {.limit = (harness::lent_at_once + 2) * std::bit_ceil(chosen.size)});
  const auto work = chosen.bandwidth() ? stream : ping_pong;
  harness::measure(
      chosen, pair.client(), [&](std::uint64_t count) { return pair.agree(count); },
      [&](std::uint64_t count) { sides.loop.run(work(pipe, pool, pair.client(), chosen.size, count)); });
}
