#include "operations.hpp"

namespace coucx::testing {
namespace {

constexpr std::size_t small = 24;
constexpr std::size_t large = 100 * kib;
constexpr std::size_t region_size = 2 * large;

using text = task<std::string>;

std::string text_of(const_buffer data) { return std::string(as_text(data)); }

template <operation Op>
any_operation sends(Op op, letter& sent) {
  return {std::move(op), [&sent](auto&& /*nothing*/) { return sent.text; }};
}

template <operation Op>
any_operation fills(Op op, letter& got) {
  return {std::move(op), [&got](auto&& /*count*/) { return got.room; }};
}

template <operation Op>
any_operation gives(Op op) {
  return {std::move(op), [](const auto& got) {
            if constexpr (requires { got.payload(); }) {
              return text_of(got.payload());
            } else if constexpr (requires { got.tag; }) {
              return text_of(got.data);
            } else {
              return text_of(got);
            }
          }};
}

template <operation Op>
text after(Op op, letter& it) {
  co_await op;
  co_return it.text;
}

text read_tag(rig& on, letter& it) {
  std::string got(it.text.size(), '\0');
  co_await on.theirs.tag_recv(got, 1);
  co_return got;
}

text read_stream(rig& on, letter& it) {
  std::string got(it.text.size(), '\0');
  co_await on.theirs.stream_recv_exactly(got);
  co_return got;
}

text read_am(rig& on, letter& /*it*/) {
  const auto got = co_await on.theirs.am_recv(1);
  co_return text_of(got.payload());
}

text read_channel(rig& on, letter& /*it*/) {
  const auto got = co_await on.their_pipe.recv();
  co_return text_of(got);
}

text send_tag(rig& on, letter& it) { return after(on.theirs.tag_send(it.text, 1), it); }
text send_stream(rig& on, letter& it) { return after(on.theirs.stream_send(it.text), it); }
text send_am(rig& on, letter& it) { return after(on.theirs.am_send(1, {}, it.text), it); }
text send_channel(rig& on, letter& it) { return after(on.their_pipe.send(it.text), it); }
text nothing(rig& /*on*/, letter& it) { co_return it.text; }

text see_put(const local_memory& memory, letter& it) {
  const auto place = memory.bytes().subspan(it.offset, it.text.size());
  while (!same(place, it.text)) co_await sleep_for(1ms);
  co_return it.text;
}

task<> fetch_into(endpoint& peer, letter& it) {
  auto message = co_await peer.am_recv_header(1);
  co_await shielded(message.fetch(it.room));
}

text raise_flag(rig& on, letter& it) {
  if (on.ours) on.ours->flag.set();
  co_return it.text;
}

text return_buffer(rig& on, letter& it) {
  if (!on.hoard.empty()) on.hoard.pop_back();
  co_return it.text;
}

text knock(rig& on, letter& it) {
  if (on.ours) on.clients.push_back(co_await connect(on.loop, on.ucx, "127.0.0.1", on.ours->door.port()));
  co_return it.text;
}

void add_messages(std::vector<table_row>& rows, std::size_t size) {
  const bool big = size == large;
  // clang-format off
  rows.insert(rows.end(), {
      {"tag_send", size, true, [](our_side& we, letter& it) { return sends(we.peer.tag_send(it.text, 1), it); }, read_tag},
      {"tag_send of pieces", size, true, [](our_side& we, letter& it) { return sends(we.peer.tag_send(it.pieces, 1), it); }, read_tag},
      {"tag_send_sync", size, true, [](our_side& we, letter& it) { return sends(we.peer.tag_send_sync(it.text, 1), it); }, read_tag},
      {"tag_recv", size, big, [](our_side& we, letter& it) { return fills(we.peer.tag_recv(it.room, 1), it); }, send_tag},
      {"tag_recv of pieces", size, big, [](our_side& we, letter& it) { return fills(we.peer.tag_recv(it.rooms, 1), it); }, send_tag},
      {"tag_recv_message", size, big, [](our_side& we, letter&) { return gives(we.peer.tag_recv_message(1)); }, send_tag},
      {"stream_send", size, true, [](our_side& we, letter& it) { return sends(we.peer.stream_send(it.text), it); }, read_stream},
      {"stream_send of pieces", size, true, [](our_side& we, letter& it) { return sends(we.peer.stream_send(it.pieces), it); }, read_stream},
      {"stream_recv_exactly", size, false, [](our_side& we, letter& it) { return fills(we.peer.stream_recv_exactly(it.room), it); }, send_stream},
      {"stream_recv_exactly of pieces", size, false, [](our_side& we, letter& it) { return fills(we.peer.stream_recv_exactly(it.rooms), it); }, send_stream},
      {"am_send", size, true, [](our_side& we, letter& it) { return sends(we.peer.am_send(1, {}, it.text), it); }, read_am},
      {"am_send of pieces", size, true, [](our_side& we, letter& it) { return sends(we.peer.am_send(1, {}, it.pieces), it); }, read_am},
      {"am_recv", size, false, [](our_side& we, letter&) { return gives(we.peer.am_recv(1)); }, send_am},
      {"am_recv_header and fetch", size, big, [](our_side& we, letter& it) { return fills(fetch_into(we.peer, it), it); }, send_am},
      {"channel::send", size, big, [](our_side& we, letter& it) { return sends(we.pipe.send(it.text), it); }, read_channel},
      {"channel::send of pieces", size, big, [](our_side& we, letter& it) { return sends(we.pipe.send(it.pieces), it); }, read_channel},
      {"channel::recv", size, false, [](our_side& we, letter&) { return gives(we.pipe.recv()); }, send_channel},
      {"call", size, big, [](our_side& we, letter& it) { return gives(we.client.call(0, it.text)); }, nothing}});
  // clang-format on
}

void add_accesses(std::vector<table_row>& rows, remote_memory our_side::* region,
                  local_memory rig::* memory) {
  const auto watch = [memory](rig& on, letter& it) { return see_put(on.*memory, it); };
  for (const std::size_t size : {small, large}) {
    const auto put = [region](our_side& we, letter& it) {
      return sends(we.peer.put(it.text, we.*region, it.offset), it);
    };
    const auto get = [region](our_side& we, letter& it) {
      return fills(we.peer.get(it.room, we.*region, it.offset), it);
    };
    rows.insert(rows.end(), {{"put", size, true, put, watch}, {"get", size, true, get, nothing}});
  }
  const auto fetch_or = [region](our_side& we, letter& it) {
    return any_operation(we.peer.atomic_fetch_or(we.*region, it.offset, std::uint64_t{0}),
                         [](std::uint64_t old) { return text_of(bytes_of(old)); });
  };
  rows.push_back({"atomic_fetch_or", sizeof(std::uint64_t), true, fetch_or, nothing});
}

std::vector<table_row> make_table() {
  std::vector<table_row> rows;
  add_messages(rows, small);
  add_messages(rows, large);
  add_accesses(rows, &our_side::heap_region, &rig::heap_memory);
  add_accesses(rows, &our_side::allocated_region, &rig::allocated_memory);
  // clang-format off
  rows.insert(rows.end(), {
      {"stream_recv", small, false, [](our_side& we, letter& it) { return fills(we.peer.stream_recv(it.room), it); }, send_stream},
      {"flush", small, true, [](our_side& we, letter& it) { return sends(we.peer.flush(), it); }, nothing},
      {"channel::flush", small, true, [](our_side& we, letter& it) { return sends(we.pipe.flush(), it); }, nothing},
      {"sleep_for", small, false, [](our_side&, letter& it) { return sends(sleep_for(1ms), it); }, nothing},
      {"yield", small, false, [](our_side&, letter& it) { return sends(yield(), it); }, nothing},
      {"event::wait", small, false, [](our_side& we, letter& it) { return sends(we.flag.wait(), it); }, raise_flag},
      {"buffer_pool::acquire", small, false, [](our_side& we, letter& it) { return sends(we.pool.acquire(4 * kib), it); }, return_buffer},
      {"accept", small, false, [](our_side& we, letter& it) { return sends(we.door.accept(), it); }, knock},
      // These leave their messages queued, or the connection closed, so they come last.
      {"tag_probe", small, false, [](our_side& we, letter& it) { return sends(we.peer.tag_probe(1), it); }, send_tag},
      {"close", small, true, [](our_side& we, letter& it) { return sends(we.peer.close(), it); }, nothing}});
  // clang-format on
  return rows;
}

}  // namespace

letter::letter(std::size_t size, std::uint64_t seed)
    : text(text_of(pattern(size, seed))),
      room(size, '\0'),
      pieces{std::span(text).first(size / 2), std::span(text).subspan(size / 2)},
      rooms{std::span(room).first(size / 2), std::span(room).subspan(size / 2)},
      offset(seed * large) {}

our_side::our_side(event_loop& loop, const context& ucx, endpoint connected, const local_memory& heap,
                   const local_memory& allocated)
    : peer(std::move(connected)),
      heap_region(peer, heap.descriptor()),
      allocated_region(peer, allocated.descriptor()),
      pool(ucx, {.limit = 8 * kib}),
      door(loop, ucx, "127.0.0.1", 0) {}

rig::rig(event_loop& driver, const context& shared, endpoint_pair ends)
    : loop(driver),
      ucx(shared),
      theirs(std::move(ends.b)),
      heap(region_size),
      heap_memory(ucx, heap),
      allocated_memory(local_memory::allocate(ucx, region_size)),
      ours(std::make_unique<our_side>(loop, ucx, std::move(ends.a), heap_memory, allocated_memory)) {
  while (auto buffer = ours->pool.try_acquire(4 * kib)) hoard.push_back(std::move(*buffer));
  server.handle(0, [](message request) -> task<message> { co_return request; });
  serving.spawn(as_result(server.serve(theirs)));
}

const std::vector<table_row>& every_operation() {
  static const std::vector<table_row> rows = make_table();
  return rows;
}

}  // namespace coucx::testing
