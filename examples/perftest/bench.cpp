// The loops that are timed. Every message is one direct await on the public API.

#include "bench.hpp"

#include <atomic>
#include <stdexcept>

#include "gpu.hpp"

namespace perftest {
namespace {

using coucx::const_buffer;
using coucx::mutable_buffer;
using coucx::task;

constexpr coucx::am_id data_id = 1;
constexpr coucx::am_id done_id = 2;

std::byte pattern(std::uint64_t message, std::size_t position) {
  return static_cast<std::byte>((message * 131) + (position * 7) + (position >> 8));
}

bool on_host(const_buffer bytes) { return bytes.type() == coucx::memory_type::host; }

[[gnu::noinline]] void fill(mutable_buffer bytes, std::uint64_t message) {
  std::vector<std::byte> staged(on_host(bytes) ? 0 : bytes.size());
  std::byte* place = on_host(bytes) ? bytes.data() : staged.data();
  for (std::size_t i = 0; i < bytes.size(); ++i) place[i] = pattern(message, i);
  if (!on_host(bytes)) gpu::copy(bytes, staged);
}

void require(bool right, std::uint64_t message) {
  if (!right) throw std::runtime_error("verification failed at message " + std::to_string(message));
}

[[gnu::noinline]] void check(const_buffer bytes, std::size_t size, std::uint64_t message) {
  require(bytes.size() == size, message);
  std::vector<std::byte> staged(on_host(bytes) ? 0 : size);
  if (!on_host(bytes)) gpu::copy(staged, bytes);
  const std::byte* place = on_host(bytes) ? bytes.data() : staged.data();
  for (std::size_t i = 0; i < size; ++i) require(place[i] == pattern(message, i), message);
}

const_buffer payload(const coucx::tag_info& got, const_buffer into) { return into.slice(0, got.size); }
const_buffer payload(std::size_t got, const_buffer into) { return into.slice(0, got); }
const_buffer payload(const coucx::am_message& got, const_buffer /*into*/) { return got.payload(); }
const_buffer payload(const coucx::message& got, const_buffer /*into*/) { return got; }

struct tags {
  static auto send(link& to, const const_buffer& data) { return to.peer.tag_send(data, to.tag); }
  static auto recv(bench& side, link& from, const mutable_buffer& into) {
    return side.shared ? side.shared->tag_recv(into, from.tag) : from.peer.tag_recv(into, from.tag);
  }
};

struct streams {
  static auto send(link& to, const const_buffer& data) { return to.peer.stream_send(data); }
  static auto recv(bench& /*side*/, link& from, const mutable_buffer& into) {
    return from.peer.stream_recv_exactly(into);
  }
};

struct active_messages {
  static auto send(link& to, const const_buffer& data) { return to.peer.am_send(data_id, {}, data); }
  static auto recv(bench& /*side*/, link& from, const mutable_buffer& /*into*/) {
    return from.peer.am_recv(data_id);
  }
};

struct channels {
  static auto send(link& to, const const_buffer& data) { return to.channel.send(data); }
  static auto recv(bench& /*side*/, link& from, const mutable_buffer& /*into*/) {
    return from.channel.recv();
  }
};

struct pooled_channels : channels {};

/// Deals out message numbers and links to the coroutines of one side, in the same order on both.
struct dealer {
  dealer(bench& side, std::uint64_t count)
      : total(count), first(&side.links.front()), last(&side.links.back()), at(last) {}

  [[nodiscard]] bool more() const { return next < total; }
  link& next_link() { return *(at = at == last ? first : at + 1); }

  std::uint64_t next = 0;
  std::uint64_t total;
  link* first;
  link* last;
  link* at;
};

enum class role : std::uint8_t { send, receive, ping, pong };

template <class Family, role Role>
task<> exchange(bench& side, std::size_t slot, dealer& work, meter* timing) {
  constexpr bool timed = Role == role::send || Role == role::ping;
  const mutable_buffer out = side.outgoing(slot);
  const mutable_buffer in = side.incoming(slot);
  const bool verify = side.test.verify != 0;
  while (work.more()) {
    const std::uint64_t number = work.next++;
    link& over = work.next_link();
    meter::stamp begun;
    if constexpr (timed) begun = timing->begin();
    if constexpr (!timed) {
      const auto got = co_await Family::recv(side, over, in);
      if (verify) check(payload(got, in), in.size(), number);
    }
    if constexpr (Role != role::receive && std::is_same_v<Family, pooled_channels>) {
      // Taking a buffer never yields here, so messages keep the order of their numbers.
      auto buffer = side.pool.try_acquire(out.size()).value();
      if (verify) fill(buffer, number);
      co_await over.channel.send(std::move(buffer));
    } else if constexpr (Role != role::receive) {
      if (verify) fill(out, number);
      co_await Family::send(over, out);
    }
    if constexpr (Role == role::ping) {
      const auto got = co_await Family::recv(side, over, in);
      if (verify) check(payload(got, in), in.size(), number);
    }
    if constexpr (timed) timing->end(begun);
  }
}

task<> call(bench& side, std::size_t slot, dealer& work, meter* timing) {
  const bool verify = side.test.verify != 0;
  coucx::pooled_buffer pooled;
  if (side.test.allocated != 0) pooled = co_await side.pool.acquire(side.size);
  const mutable_buffer out = side.test.allocated != 0 ? pooled.buffer() : side.outgoing(slot);
  while (work.more()) {
    const std::uint64_t number = work.next++;
    if (verify) fill(out, number);
    const auto begun = timing->begin();
    const auto reply = co_await work.next_link().rpc.call(0, out);
    timing->end(begun);
    if (verify) check(reply, out.size(), number);
  }
}

template <family Kind>
task<> access(bench& side, std::size_t slot, dealer& work, meter* timing) {
  const mutable_buffer out = side.outgoing(slot);
  const mutable_buffer in = side.incoming(slot);
  const std::size_t offset = side.offset(slot);
  const bool verify = side.test.verify != 0;
  while (work.more()) {
    const std::uint64_t number = work.next++;
    link& over = work.next_link();
    if (verify && Kind <= family::get) fill(out, number);
    if (verify && Kind == family::get) co_await over.peer.put(out, over.remote, offset);
    if (verify && Kind == family::get) over.peer.fence();
    const auto begun = timing->begin();
    if constexpr (Kind == family::put) {
      co_await over.peer.put(out, over.remote, offset);
    } else if constexpr (Kind == family::get) {
      co_await over.peer.get(in, over.remote, offset);
    } else if constexpr (Kind == family::fadd) {
      const auto old = co_await over.peer.atomic_fetch_add(over.remote, offset, std::uint64_t{1});
      if (verify) require(old == number, number);
    } else {
      const auto old = co_await over.peer.atomic_compare_swap(over.remote, offset, number, number + 1);
      if (verify) require(old == number, number);
    }
    timing->end(begun);
    if (verify && Kind == family::put) over.peer.fence();
    if (verify && Kind == family::put) co_await over.peer.get(in, over.remote, offset);
    if (verify && Kind <= family::get) check(in, in.size(), number);
  }
}

template <class Block>
auto blocks_of(const bench& side, const link& over, std::size_t slot, std::uint64_t number) {
  const mutable_buffer local =
      std::is_same_v<Block, coucx::read_block> ? side.incoming(slot) : side.outgoing(slot);
  return side.lists[number % side.lists.size()] |
         std::views::transform(
             [local, &over, size = side.size, start = side.offset(slot)](block_places each) {
               return Block{local.slice(each.local, size), over.remote, start + each.remote};
             });
}

template <family Kind>
task<> access_lists(bench& side, std::size_t slot, dealer& work, meter* timing) {
  const bool verify = side.test.verify != 0;
  while (work.more()) {
    const std::uint64_t number = work.next++;
    link& over = work.next_link();
    const auto writes = blocks_of<coucx::write_block>(side, over, slot, number);
    const auto reads = blocks_of<coucx::read_block>(side, over, slot, number);
    const auto& places = side.lists[number % side.lists.size()];
    for (std::size_t i = 0; verify && i < places.size(); ++i)
      fill(side.outgoing(slot).slice(places[i].local, side.size), number + i);
    if (verify && Kind == family::get_list) co_await over.peer.put(writes);
    const auto begun = timing->begin();
    if constexpr (Kind == family::put_list) co_await over.peer.put(writes);
    if constexpr (Kind == family::get_list) co_await over.peer.get(reads);
    timing->end(begun);
    if (verify && Kind == family::put_list) co_await over.peer.get(reads);
    for (std::size_t i = 0; verify && i < places.size(); ++i)
      check(side.incoming(slot).slice(places[i].local, side.size), side.size, number + i);
  }
}

task<> put_marked(bench& side, link& over, std::uint64_t number, std::byte mark) {
  const mutable_buffer out = side.outgoing(0);
  const std::size_t body = out.size() - 1;
  out.data()[body] = mark;
  if (side.test.verify == 0) co_return co_await over.peer.put(out, over.remote, side.offset(0));
  // A copy need not write its last byte last.
  fill(out.slice(0, body), number);
  co_await over.peer.put(out.slice(0, body), over.remote, side.offset(0));
  over.peer.fence();
  co_await over.peer.put(out.slice(body, 1), over.remote, side.offset(0) + body);
}

// Each side watches the last byte of its memory, as ucx_perftest does. That spins in every progress mode.
task<> put_ping_pong(bench& side, std::size_t slot, dealer& work, meter* timing) {
  const mutable_buffer in = side.incoming(slot);
  const std::size_t body = in.size() - 1;
  const std::atomic_ref flag(in.data()[body]);
  while (work.more()) {
    const std::uint64_t number = work.next++;
    const auto mark = static_cast<std::byte>((number % 255) + 1);
    link& over = work.next_link();
    const auto begun = timing != nullptr ? timing->begin() : meter::stamp();
    if (timing != nullptr) co_await put_marked(side, over, number, mark);
    const bool mapped = over.remote.path() == coucx::rma_path::mapped;
    for (unsigned looks = 1; flag.load(std::memory_order_acquire) != mark; ++looks) {
      if (mapped && looks % 4096 != 0) continue;
      if (const auto failure = over.peer.error())
        throw coucx::error(failure, "put with " + over.peer.peer_name());
      co_await coucx::yield();
    }
    if (side.test.verify != 0) check(in.slice(0, body), body, number);
    if (timing != nullptr) {
      timing->end(begun);
    } else {
      co_await put_marked(side, over, number, mark);
    }
  }
}

using loop_body = task<> (*)(bench&, std::size_t, dealer&, meter*);

template <class Family>
loop_body messaging(bool bandwidth, bool client) {
  if (bandwidth) return client ? exchange<Family, role::send> : exchange<Family, role::receive>;
  return client ? exchange<Family, role::ping> : exchange<Family, role::pong>;
}

/// Null if that side has nothing to do but keep its loop running.
loop_body body_of(const plan& test, bool client) {
  const bool bandwidth = test.bandwidth != 0;
  switch (test.kind) {
    case family::tag:
      return messaging<tags>(bandwidth, client);
    case family::stream:
      return messaging<streams>(bandwidth, client);
    case family::am:
      return messaging<active_messages>(bandwidth, client);
    case family::channel:
      return test.allocated != 0 ? messaging<pooled_channels>(bandwidth, client)
                                 : messaging<channels>(bandwidth, client);
    case family::rpc:
      return client ? call : nullptr;
    case family::put:
      if (!bandwidth) return put_ping_pong;
      return client ? access<family::put> : nullptr;
    case family::get:
      return client ? access<family::get> : nullptr;
    case family::put_list:
      return client ? access_lists<family::put_list> : nullptr;
    case family::get_list:
      return client ? access_lists<family::get_list> : nullptr;
    case family::fadd:
      return client ? access<family::fadd> : nullptr;
    case family::cswap:
      return client ? access<family::cswap> : nullptr;
  }
  throw std::runtime_error("unknown test");
}

task<> run_side(bench& side, std::uint64_t iterations, meter* timing) {
  const loop_body body = body_of(side.test, timing != nullptr);
  dealer work(side, iterations);
  coucx::task_group group;
  for (std::size_t slot = 0; body != nullptr && slot < side.test.outstanding; ++slot) {
    group.spawn(body(side, slot, work, timing));
  }
  co_await group.join();
}

bool confirms_receipt(const plan& test) { return test.bandwidth != 0 && test.kind <= family::channel; }

}  // namespace

void bench::resize(std::size_t bytes) {
  size = bytes;
  stride = ((bytes * (test.is_list() ? 2 * test.blocks : 1) / 4096) + 1) * 4096;
  slots = test.verify != 0 ? test.outstanding : 1;
  const std::size_t total = 2 * slots * stride;
  if (stride > 8 * max_size || total > 8 * max_size)
    throw std::runtime_error(
        "--blocks, or --verify with a buffer for each outstanding operation, needs over 8 GiB");
  if (test.is_list()) lists = draw_lists(test.blocks, size);
  memory = {};
  if (test.allocated != 0 || test.on_gpu != 0) {
    memory =
        coucx::local_memory::allocate(ucx, total, coucx::access::read_write,
                                      test.on_gpu != 0 ? coucx::memory_type::cuda : coucx::memory_type::host);
    all = memory;
  } else {
    heap.assign(total + 4096, {});
    all = std::span(heap).subspan(-reinterpret_cast<std::uintptr_t>(heap.data()) % 4096, total);
    if (test.one_sided()) memory = coucx::local_memory(ucx, all);
  }
  clear(all);
}

void clear(mutable_buffer bytes) {
  if (on_host(bytes)) {
    std::memset(bytes.data(), 0, bytes.size());
  } else {
    gpu::clear(bytes);
  }
}

task<> drive(bench& side, std::uint64_t iterations, meter& timing) {
  co_await run_side(side, iterations, &timing);
  if (confirms_receipt(side.test)) co_await side.links.front().peer.am_recv(done_id);
  if (side.test.kind == family::put && side.test.bandwidth != 0) {
    for (link& each : side.links) co_await each.peer.flush();
  }
  timing.stop();
}

task<> respond(bench& side, std::uint64_t iterations) {
  co_await run_side(side, iterations, nullptr);
  if (confirms_receipt(side.test)) co_await side.links.front().peer.am_send(done_id, {}, {});
}

}  // namespace perftest
