#include "traffic.hpp"

#include <random>

namespace chaos {
namespace {

using namespace coucx;
using namespace std::chrono_literals;

constexpr std::size_t usual = 1 << 20;
constexpr std::size_t largest = detail::paced_above + usual;

/// Every process has the same noise. A message is a stretch of it, so each byte can be checked.
const_buffer noise(std::size_t offset, std::size_t size) {
  static const auto& all = *[] {  // Never destroyed, since threads may outlive `exit`.
    auto* words = new std::vector<std::uint64_t>((largest + usual) / sizeof(std::uint64_t));
    std::ranges::generate(*words, std::mt19937_64());
    return words;
  }();
  return const_buffer(all).slice(offset, size);
}

/// The contents of the `number`th message of a family, which both sides can work out.
const_buffer contents(std::uint64_t family, std::uint64_t number) {
  std::uint64_t hash = (number + (family << 40)) * 0x9e3779b97f4a7c15;
  hash = (hash ^ (hash >> 31)) * 0xbf58476d1ce4e5b9;
  constexpr std::array<std::size_t, 8> limits{16, 300, 300, 9000, 9000, 70'000, 300'000, usual};
  if ((hash >> 8) % 97 == 0 && family < 4)
    return noise((hash >> 20) % usual, largest - ((hash >> 40) % usual));
  return noise((hash >> 20) % usual, 1 + ((hash >> 40) % limits.at((hash >> 17) % limits.size())));
}

class session {
 public:
  session(context& ucx, buffer_pool& pool, endpoint& peer, traffic_options options, std::uint64_t& checked)
      : pool_(pool),
        peer_(peer),
        options_(options),
        random_(options.seed),
        checked_(checked),
        pipe_(peer),
        client_(peer, {.channel = options.is_server ? 10U : 20U}),
        server_({.channel = options.is_server ? 20U : 10U}),
        heap_(usual + 8),
        memory_(random_() % 2 == 0 ? local_memory(ucx, heap_) : local_memory::allocate(ucx, heap_.size())) {
    server_.handle(0, [this](message request) { return echo(std::move(request)); });
  }

  task<> run() {
    task_group all;
    for (const family kind : {tags, stream, active, piped}) {
      if (kind == tags && !options_.with_tags) continue;
      all.spawn(send_loop(kind));
      all.spawn(receive_loop(kind));
    }
    all.spawn(server_.serve(peer_));
    all.spawn(call_loop());
    all.spawn(access_loop());
    co_await all.join();
  }

  /// Destroys one of the things that the traffic is using.
  void break_something() {
    const auto which = random_() % 4;
    if (which == 0) peer_ = {};
    if (which == 1) pipe_ = {};
    if (which == 2) client_ = {};
    if (which == 3) memory_ = {};
  }

 private:
  enum family : std::uint8_t { tags, stream, active, piped, called, accessed };

  duration patience() {
    return options_.impatient && random_() % 4 == 0 ? 1us * options_.slowdown * (random_() % 3000) : 3600s;
  }

  task<> pause() {
    // In an emulated machine, the bystanders would otherwise take most of its time.
    const bool idles = !options_.impatient && options_.slowdown > 1;
    if (idles || random_() % 3 == 0)
      co_await sleep_for(1us * options_.slowdown * (random_() % (idles ? 100'000 : 20'000)));
  }

  void check(const_buffer got, const_buffer wanted, const char* what) {
    if (as_text(got) != as_text(wanted)) throw wrong_bytes(what);
    ++checked_;
  }

  /// False if the deadline passed and the connection is intact, in which case nothing happened.
  template <class Op>
  task<bool> in_time(Op op) {
    const auto outcome = co_await with_timeout(patience(), as_result(std::move(op)));
    if (outcome.error() != errc::timed_out) outcome.value();
    co_return static_cast<bool>(outcome);
  }

  task<> send_one(family kind, const_buffer data) {
    if (kind == tags) co_await peer_.tag_send(data, 1);
    if (kind == stream) co_await peer_.stream_send(data);
    if (kind == active) co_await peer_.am_send(1, data.slice(0, 1), data);
    if (kind != piped) co_return;
    auto pooled = random_() % 2 == 0 ? pool_.try_acquire(data.size()) : std::nullopt;
    if (!pooled) co_return co_await pipe_.send(data);
    std::memcpy(pooled->data(), data.data(), data.size());
    if (random_() % 2 == 0) co_return co_await pipe_.lend(std::move(*pooled));
    co_await pipe_.send(std::move(*pooled));
  }

  task<> receive_one(family kind, const_buffer wanted) {
    if (kind == active) {
      const auto got = co_await peer_.am_recv(1);
      check(got.payload(), wanted, "active message");
    } else if (kind == piped) {
      const auto got = co_await pipe_.recv();
      check(got, wanted, "channel");
    } else if (kind == tags) {
      const detail::block room(wanted.size());
      const auto got = co_await peer_.tag_recv(room.bytes(), 1);
      check(room.bytes().first(got.size), wanted, "tag");
    } else {
      const detail::block room(wanted.size());
      co_await peer_.stream_recv_exactly(room.bytes());
      check(room.bytes(), wanted, "stream");
    }
  }

  task<> send_loop(family kind) {
    for (std::uint64_t number = 0;;) {
      co_await pause();
      const bool sent = co_await in_time(send_one(kind, contents(kind, number)));
      if (sent) ++number;
    }
  }

  task<> receive_loop(family kind) {
    for (std::uint64_t number = 0;;) {
      const bool received = co_await in_time(receive_one(kind, contents(kind, number)));
      if (received) ++number;
    }
  }

  task<message> echo(message request) {
    co_await pause();
    co_return request;
  }

  task<> call_one(const_buffer request) {
    const auto reply = co_await client_.call(0, request);
    check(reply, request, "rpc");
  }

  task<> call_loop() {
    for (std::uint64_t number = 0;; ++number) {
      co_await pause();
      co_await in_time(call_one(contents(called, number)));
    }
  }

  /// Cuts `whole` into blocks, last first so that they do not merge.
  template <class Block, class Buffer>
  std::vector<Block> blocks_of(Buffer whole, const remote_memory& remote) {
    std::vector<Block> blocks;
    for (std::size_t end = whole.size(), most = 1 + (random_() % 2 == 0 ? 2000 : 200'000); end > 0;) {
      const std::size_t size = std::min<std::size_t>(end, 1 + (random_() % most));
      end -= size;
      blocks.push_back({whole.slice(end, size), remote, 8 + end});
    }
    return blocks;
  }

  task<> access_one(const remote_memory& remote, const_buffer data, std::uint64_t& added) {
    const detail::block room(data.size());
    const auto way = random_();
    if (way % 2 == 0) co_await peer_.put(data, remote, 8);
    if (way % 2 != 0) co_await peer_.put(blocks_of<write_block>(data, remote));
    peer_.fence();
    if (way % 4 < 2) co_await peer_.get(room.bytes(), remote, 8);
    if (way % 4 >= 2) co_await peer_.get(blocks_of<read_block>(mutable_buffer(room.bytes()), remote));
    check(room.bytes(), data, "put and get");
    const std::uint64_t old = co_await peer_.atomic_fetch_add(remote, 0, std::uint64_t{1});
    if (old != added++) throw wrong_bytes("atomic");
  }

  task<> access_loop() {
    const auto ours = memory_.descriptor().serialise();
    co_await peer_.am_send(2, {}, ours);
    const auto theirs = co_await peer_.am_recv(2);
    const remote_memory remote(peer_, memory_descriptor::parse(theirs.payload()));
    std::uint64_t added = 0;
    for (std::uint64_t number = 0;; ++number) {
      co_await pause();
      const bool is_done = co_await in_time(access_one(remote, contents(accessed, number), added));
      if (!is_done) peer_.fence();  // Part of a list may still be on its way.
    }
  }

  buffer_pool& pool_;
  endpoint& peer_;
  traffic_options options_;
  std::minstd_rand random_;
  std::uint64_t& checked_;
  channel pipe_;
  rpc_client client_;
  rpc_server server_;
  std::vector<std::byte> heap_;
  local_memory memory_;
};

task<> close_after(traffic_options options, endpoint& peer) {
  co_await sleep_for(options.life);
  co_await peer.close(100ms * options.slowdown);
}

/// The coroutines go in mid-await, perhaps after some of what they use, and after the loop has seen that.
task<> destroy_after(traffic_options options, session& both_ways) {
  event ended;
  task_group traffic;
  traffic.spawn(as_result(both_ways.run()), [&ended](const result<>& /*outcome*/) { ended.set(); });
  co_await when_any(sleep_for(options.life), ended.wait());
  for (std::minstd_rand random(options.seed); random() % 3 != 0;) {
    both_ways.break_something();
    if (random() % 2 == 0) co_await yield();
  }
}

}  // namespace

task<> run_traffic(context& ucx, buffer_pool& pool, endpoint& peer, traffic_options options,
                   std::uint64_t& checked) {
  session both_ways(ucx, pool, peer, options, checked);
  if (options.impatient && options.seed % 3 == 0) {
    co_await destroy_after(options, both_ways);
  } else if (options.seed % 2 == 0) {
    co_await when_any(both_ways.run(), sleep_for(options.life));
    co_await peer.close(100ms * options.slowdown);
  } else {
    co_await when_any(both_ways.run(), close_after(options, peer));
  }
}

}  // namespace chaos
