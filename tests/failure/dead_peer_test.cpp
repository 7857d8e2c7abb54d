// Peers that are killed or stopped. "Within a second" is a promise, so those deadlines are real.

#include <sys/mman.h>
#include <sys/wait.h>

#include <thread>

#include "harness.hpp"

namespace coucx::testing {
namespace {

using dead_peers = transport_test;

task<> forever() { co_await sleep_for(1h); }

/// Offers a region, then only keeps its loop running.
ROLE(idle) {
  bytes heap(16 * mib);
  const local_memory memory(ucx, heap);
  const auto described = memory.descriptor().serialise();
  const channel pipe(peer);
  co_await peer.tag_send(described, 0);
  co_await peer.closed();
}

ROLE(echo_tags) {
  for (;;) {
    const auto got = co_await peer.tag_recv_message(1);
    co_await peer.tag_send(got.data, 1);
  }
}

/// Sends messages of `argument` bytes for ever.
ROLE(send_tags) {
  const bytes data = pattern(argument);
  for (;;) co_await peer.tag_send(data, 1);
}

task<> check_still_works(endpoint& peer) {
  const bytes data = pattern(100 * kib);
  const auto [none, reply] = co_await when_all(peer.tag_send(data, 1), peer.tag_recv_message(1));
  EXPECT_TRUE(same(reply.data, data));
}

task<> receive_for_ever(endpoint& peer, std::size_t size) {
  const bytes expected = pattern(size);
  bytes room(size);
  for (;;) {
    co_await peer.tag_recv(room, 1);
    EXPECT_TRUE(same(room, expected));
  }
}

/// Any access to it after revoke() crashes the test, also from code that no sanitizer sees.
class guarded_buffer {
 public:
  explicit guarded_buffer(std::size_t size)
      : view(::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size) {}
  guarded_buffer(const guarded_buffer&) = delete;
  guarded_buffer& operator=(const guarded_buffer&) = delete;
  ~guarded_buffer() { ::munmap(view.data(), view.size()); }
  void revoke() const { ::mprotect(view.data(), view.size(), PROT_NONE); }

  const mutable_buffer view;
};

TRANSPORT_TEST(dead_peers, every_pending_and_later_operation_fails_within_a_second) {
  worker shared(loop, ucx);
  for (const bool own_worker : {true, false}) {
    if (!own_worker) door = acceptor(shared, "127.0.0.1", 0);
    auto child = start("idle");
    auto peer = co_await door.accept();
    auto description = own_worker ? peer.tag_recv_message(0) : shared.tag_recv_message(0);
    const auto described = co_await description;
    const remote_memory remote(peer, memory_descriptor::parse(described.data));
    channel pipe(peer);
    rpc_client client(peer);
    co_await sleep_for(20ms);
    child.stop();

    // Four large sends fill the stopped peer's queue, after which UCX alone never completes anything.
    bytes large(32 * mib);
    const auto part = std::span(large).first(16 * mib);
    task_group pending;
    int lost = 0;
    int expected = 0;
    const auto add = [&](auto op) {
      ++expected;
      pending.spawn(error_of(std::move(op)),
                    [&](std::error_code code) { lost += code == errc::peer_lost ? 1 : 0; });
    };
    for (int i = 0; i < 4; ++i) add(peer.tag_send(large, 1));
    add(peer.stream_send(large));
    add(peer.tag_send_sync({}, 1));
    add(peer.am_send(1, {}, large));
    add(peer.put(part, remote));
    if (!own_worker || !over_shm()) add(peer.get(part, remote));  // Otherwise the kernel does it.
    add(peer.atomic_fetch_add(remote, 0, 1));
    add(peer.stream_recv(part));
    add(peer.am_recv(1));
    add(pipe.send(large));
    add(pipe.recv());
    add(client.call(1, {}));
    if (own_worker) add(peer.tag_recv(part, 1));
    add(peer.flush());
    add(peer.close());
    co_await sleep_for(300ms);
    EXPECT_FALSE(peer.error()) << "a stopped peer is not dead";
    child.signal(SIGKILL);
    co_await with_timeout(1s, pending.join());
    EXPECT_EQ(lost, expected);
    EXPECT_FAILS(errc::peer_lost, peer.tag_send({}, 1));
    EXPECT_FAILS(errc::peer_lost, peer.get(part, remote));
  }
}

// Sizes that die in a queue's element, in a message of several fragments, and in a rendezvous.
TRANSPORT_TEST(dead_peers, a_sender_killed_in_mid_transfer_harms_nobody_else) {
  const auto bystander = start("echo_tags");
  auto other = co_await door.accept();
  for (const std::size_t size : {std::size_t{300}, 50 * kib, 16 * mib}) {
    const auto child = start("send_tags", size);
    auto peer = co_await door.accept();
    task_group reader;
    reader.spawn(error_of(receive_for_ever(peer, size)),
                 [](std::error_code code) { EXPECT_EQ(code, errc::peer_lost); });
    co_await sleep_for(30ms);
    child.signal(SIGKILL);
    co_await with_timeout(1s, reader.join());
    co_await check_still_works(other);
  }
}

/// Its buffer ends `argument` bytes early, so it crashes while UCX is writing to the receiver's queue.
ROLE(crash_in_mid_write) {
  const guarded_buffer data(48 * kib);
  ::mprotect(data.view.data() + data.view.size() - argument, argument, PROT_NONE);
  std::signal(SIGSEGV, [](int) { ::raise(SIGKILL); });
  co_await peer.tag_recv(mutable_buffer(), 0);
  co_await peer.tag_send(data.view, 1);
  co_await peer.close();
}

// This leaves a slot of the queue claimed but never filled, at the start or in the middle of a message.
TRANSPORT_TEST(dead_peers, a_half_written_message_blocks_nothing) {
  const auto bystander = start("echo_tags");
  auto other = co_await door.accept();
  for (const std::size_t missing : {48 * kib, 16 * kib}) {
    const auto child = start("crash_in_mid_write", missing);
    auto peer = co_await door.accept();
    bytes room(48 * kib);
    co_await peer.tag_send({}, 0);
    EXPECT_FAILS(errc::peer_lost, with_timeout(1s, peer.tag_recv(room, 1)));
    co_await check_still_works(other);
    const auto before = cpu_time();
    co_await sleep_for(200ms);
    EXPECT_LT(cpu_time() - before, 50ms) << "the loop should be asleep";
  }
}

/// Starts accesses of every kind, and dies before any is answered.
ROLE(access_and_die) {
  const auto described = co_await peer.tag_recv_message(0);
  const remote_memory remote(peer, memory_descriptor::parse(described.data));
  bytes room(4 * mib);
  task_group accesses;
  for (int i = 0; i < 20; ++i) {
    accesses.spawn(peer.put(std::span(room).first(100), remote));
    accesses.spawn(peer.atomic_fetch_add(remote, 0, 1));
  }
  accesses.spawn(peer.get(room, remote));
  ::raise(SIGKILL);
}

TRANSPORT_TEST(dead_peers, the_target_survives_a_requester_that_dies) {
  bytes heap(4 * mib);
  const local_memory memory(ucx, heap);
  const auto described = memory.descriptor().serialise();
  const auto child = start("access_and_die");
  auto peer = co_await door.accept();
  co_await peer.tag_send(described, 0);
  siginfo_t info{};
  ::waitid(P_PID, static_cast<id_t>(child.pid()), &info,
           WEXITED | WNOWAIT);  // We answer only after its death.
  const std::error_code reason = co_await with_timeout(1s, peer.closed());
  EXPECT_EQ(reason, errc::peer_lost);
}

TRANSPORT_TEST(dead_peers, deadlines_hold_against_a_stopped_peer_and_buffers_come_back) {
  for (int kind = 0; kind < 10; ++kind) {
    auto child = start("idle");
    auto peer = co_await door.accept();
    const auto remote = co_await region_of(peer);
    channel pipe(peer);
    co_await sleep_for(10ms);
    child.stop();
    const guarded_buffer data(64 * mib);
    const auto part = data.view.slice(0, 16 * mib);
    if (remote.path() == rma_path::native && (kind == 2 || kind == 3 || kind == 7)) {
      // The stopped peer's card serves these.
      co_await when_all(peer.put(part, remote), peer.flush(), peer.get(part.slice(0, 8), remote));
      continue;
    }
    if (kind == 3 || (over_shm() && kind == 7)) {
      // The kernel does these, or else the rest is dropped when it comes, so the connection lives.
      const std::error_code code =
          co_await error_of(with_timeout(20ms, peer.get(part.slice(0, kind == 3 ? mib : 8), remote)));
      EXPECT_TRUE(code == errc::timed_out || (over_shm() && !code));
      data.revoke();
      child.signal(SIGCONT);
      co_await peer.atomic_add(remote, 0, 1);
      co_await peer.close();
      continue;
    }
    const auto started = clock::now();
    if (kind == 0) EXPECT_FAILS(errc::timed_out, with_timeout(20ms, peer.tag_send(data.view, 1)));
    if (kind == 1) EXPECT_FAILS(errc::timed_out, with_timeout(20ms, peer.stream_send(data.view)));
    if (kind == 2) EXPECT_FAILS(errc::timed_out, with_timeout(20ms, peer.put(part, remote)));

    if (kind == 4) EXPECT_FAILS(errc::timed_out, with_timeout(20ms, pipe.send(part.slice(0, mib))));
    if (kind == 5)
      EXPECT_FAILS(errc::timed_out, when_all(as_result(peer.am_send(1, {}, part)), peer.close(20ms)));
    if (kind == 6) task_group().spawn(peer.tag_send(data.view, 1));  // Destroyed in mid-await.
    if (kind == 7) EXPECT_FAILS(errc::timed_out, with_timeout(20ms, peer.get(part.slice(0, 8), remote)));
    if (kind == 8) EXPECT_FAILS(errc::timed_out, with_timeout(20ms, peer.atomic_add(remote, 0, 1)));
    if (kind == 9) task_group().spawn(peer.get(part.slice(0, 8), remote));
    EXPECT_LT(clock::now() - started, 1500ms);
    data.revoke();
    EXPECT_FAILS(errc::aborted, peer.tag_send({}, 1));
    child.signal(SIGCONT);
    const int code = co_await child.wait();
    EXPECT_EQ(code, 0) << kind;
  }
}

task<> fill(endpoint& peer, std::size_t size) {
  const bytes data = pattern(size);
  for (;;) co_await when_all(peer.stream_send(data), peer.am_send(1, {}, data), peer.tag_send(data, 1));
}

ROLE(check_active_messages) {
  const bytes expected = pattern(argument);
  for (;;) {
    const auto got = co_await as_result(peer.am_recv(1));
    if (!got) break;
    EXPECT_TRUE(same(got->payload(), expected));
  }
  EXPECT_EQ(peer.error(), errc::peer_lost);
}

// The sizes leave the socket full in the middle of a copied frame, and of one that is sent in place.
TCP_TEST(dead_peers, dropping_a_connection_whose_socket_is_full_harms_nobody) {
  const auto bystander = start("echo_tags");
  auto other = co_await door.accept();
  for (const std::size_t size : {2 * kib, 3 * kib + 1, 8 * kib, 20 * kib, 33 * kib, 59 * kib}) {
    auto child = start("check_active_messages", size);
    auto peer = co_await door.accept();
    child.stop();
    EXPECT_FAILS(errc::timed_out, with_timeout(100ms, fill(peer, size)));
    peer = {};
    co_await check_still_works(other);
    child.signal(SIGCONT);
    std::this_thread::sleep_for(50ms);  // It empties the socket and closes, before we look again.
    const int code = co_await child.wait();
    EXPECT_EQ(code, 0);
    co_await check_still_works(other);
  }
}

TRANSPORT_TEST(dead_peers, a_stopped_sender_cannot_write_to_a_buffer_that_was_handed_back) {
  worker shared(loop, ucx);
  for (const auto& [own_worker, size] :
       {std::pair(true, 4 * mib), {true, 64 * mib}, {false, 4 * mib}, {false, 64 * mib}}) {
    if (!own_worker) door = acceptor(shared, "127.0.0.1", 0);
    const auto child = start("send_tags", size);
    auto peer = co_await door.accept();
    auto probe = own_worker ? peer.tag_probe(1) : shared.tag_probe(1);
    co_await probe;
    child.stop();
    const guarded_buffer room(size);
    auto receive = own_worker ? peer.tag_recv(room.view, 1) : shared.tag_recv(room.view, 1);
    if (over_rdma()) {  // Our card reads the message from the stopped sender's.
      co_await receive;
      EXPECT_TRUE(same(room.view, pattern(size)));
      continue;
    }
    EXPECT_FAILS(errc::timed_out, with_timeout(20ms, std::move(receive)));
    room.revoke();
    child.signal(SIGCONT);
    if (own_worker && over_shm() && size <= detail::paced_above) {
      co_await sleep_for(200ms);
      EXPECT_EQ(peer.error(), errc::aborted);
      continue;
    }
    auto again = own_worker ? peer.tag_recv_message(1) : shared.tag_recv_message(1);
    const auto got = co_await again;
    EXPECT_TRUE(same(got.data, pattern(size)));
  }
}

ROLE(send_without_pause) {
  channel out(peer);
  const bytes data(70 * kib);
  const auto send_all = [&]() -> task<> {
    for (;;) co_await when_all(out.send(data), peer.am_send(1, {}, "x"), peer.stream_send(data));
  };
  EXPECT_FAILS(errc::closed, send_all());
}

TRANSPORT_TEST(dead_peers, a_close_ends_although_the_peer_keeps_sending) {
  auto child = start("send_without_pause");
  auto peer = co_await door.accept();
  channel in(peer);
  bytes room(70 * kib);
  const auto read_all = [&]() -> task<> {
    for (;;) co_await when_all(in.recv(), peer.am_recv(1), peer.stream_recv_exactly(room));
  };
  co_await in.recv();
  co_await when_all(error_of(read_all()), peer.close());
  const int code = co_await child.wait();
  EXPECT_EQ(code, 0);
}

ROLE(stop_under_shared_fate) {
  const context fated(config_for(transport_of(peer)), {.shared_fate = true});
  auto second = co_await connect(loop, fated, "127.0.0.1", static_cast<std::uint16_t>(argument));
  const bytes data = pattern(20 * kib);
  bytes room(data.size());
  co_await second.tag_send(data, 1);
  co_await second.tag_recv(room, 1);
  co_await peer.closed();
}

TRANSPORT_TEST(dead_peers, under_shared_fate_short_sends_do_not_wait_and_long_ones_time_out) {
  const context fated(config_for(GetParam()), {.shared_fate = true});
  acceptor entrance(loop, fated, "127.0.0.1", 0);
  const auto child = start("stop_under_shared_fate", entrance.port());
  auto [control, peer] = co_await when_all(door.accept(), entrance.accept());
  bytes data(20 * kib);
  co_await peer.tag_send(data, 1);
  co_await peer.tag_recv(data, 1);
  EXPECT_TRUE(same(data, pattern(data.size())));
  data.resize(8 * mib);
  EXPECT_FAILS(errc::timed_out, with_timeout(20ms, peer.tag_send(data, 2)));
}

ROLE(send_two_and_close) {
  const bytes first = pattern(argument, 1);
  co_await when_all(peer.tag_send(first, 1), peer.tag_send("second"sv, 1));
  co_await peer.close();
}

TCP_TEST(dead_peers, a_receive_that_gives_up_on_a_paused_sender_leaves_the_message_for_the_next) {
  const context brisk(config_for("tcp"), {.cancel_grace = 0s});
  worker shared(loop, brisk);
  for (const bool own_worker : {true, false}) {
    door = own_worker ? acceptor(loop, brisk, "127.0.0.1", 0) : acceptor(shared, "127.0.0.1", 0);
    auto child = start("send_two_and_close", 48 * mib);
    auto peer = co_await door.accept();
    bytes room(48 * mib);
    const std::array<mutable_buffer, 2> halves{std::span(room).first(7), std::span(room).subspan(7)};
    const auto receive = [&] { return own_worker ? peer.tag_recv(halves, 1) : shared.tag_recv(halves, 1); };
    {
      task_group first;
      first.spawn(receive());
      const bytes start_of_it = pattern(8, 1);
      while (!same(std::span(room).first(8), start_of_it)) co_await yield();
      child.stop();
    }  // Destroyed in mid-await, with some of the bytes.
    std::ranges::fill(room, std::byte());
    EXPECT_FAILS(errc::timed_out, with_timeout(20ms, receive()));
    child.signal(SIGCONT);
    co_await receive();
    EXPECT_TRUE(same(room, pattern(room.size(), 1)));
    const tag_info second = co_await receive();
    EXPECT_EQ(second.size, 6U);
    const int code = co_await child.wait();
    EXPECT_EQ(code, 0);
  }
}

TRANSPORT_TEST(dead_peers, a_receive_for_anyone_passes_over_a_dead_senders_large_tag) {
  worker shared(loop, ucx);
  door = acceptor(shared, "127.0.0.1", 0);
  const auto child = start("send_tags", mib);
  auto peer = co_await door.accept();
  co_await shared.tag_probe(1);
  child.signal(SIGKILL);
  co_await peer.closed();
  auto [a, b] = co_await when_all(connect(loop, ucx, "127.0.0.1", door.port()), door.accept());
  bytes room(mib);
  const auto [none, got] = co_await when_all(a.tag_send("alive"sv, 1), shared.tag_recv(room, 1));
  EXPECT_EQ(got.size, 5U);
}

TRANSPORT_TEST(dead_peers, a_shared_worker_outlives_a_sender_that_dies_in_mid_transfer) {
  worker shared(loop, ucx);
  door = acceptor(shared, "127.0.0.1", 0);
  for (int i = 0; i < 3; ++i) {
    const auto child = start("send_tags", 64 * mib);
    auto peer = co_await door.accept();
    co_await shared.tag_probe(1);
    child.stop();
    bytes room(64 * mib);
    loop.post([&] { child.signal(SIGKILL); });
    const std::error_code code = co_await error_of(with_timeout(1s, shared.tag_recv(room, 1)));
    // Our card may have read it all before the sender's memory went.
    EXPECT_TRUE(code == errc::peer_lost || (over_rdma() && !code && same(room, pattern(room.size()))))
        << code.message();
    co_await with_timeout(1s, peer.closed());
  }
  auto [a, b] = co_await when_all(connect(loop, ucx, "127.0.0.1", door.port()), door.accept());
  co_await when_all(a.tag_send({}, 2), shared.tag_recv(mutable_buffer(), 2));
}

TRANSPORT_TEST(dead_peers, a_receive_that_timed_out_leaves_the_message_for_the_next) {
  auto [a, b] = co_await connected();
  const guarded_buffer room(4 * kib);
  EXPECT_FAILS(errc::timed_out, with_timeout(1ms, b.tag_recv(room.view, 1)));
  EXPECT_FAILS(errc::timed_out, with_timeout(1ms, b.stream_recv(room.view)));
  task_group().spawn(b.tag_recv(room.view, 1));
  task_group().spawn(b.stream_recv(room.view));
  room.revoke();
  co_await when_all(a.tag_send("tag"sv, 1), a.stream_send("str"sv));
  std::array<char, 3> text{};
  const auto [tagged, count] = co_await when_all(b.tag_recv_message(1), b.stream_recv_exactly(text));
  EXPECT_EQ(as_text(tagged.data), "tag");
  EXPECT_EQ(as_text(text), "str");
}

/// Gives its address over the bootstrapped connection, for one that has no socket.
ROLE(by_address) {
  worker local(loop, ucx, sharing::one_peer);
  const auto ours = local.address().serialise();
  const auto [none, theirs] = co_await when_all(peer.tag_send(ours, 0), peer.tag_recv_message(0));
  endpoint direct(local, address::parse(theirs.data));
  co_await direct.tag_send({}, 1);
  co_await forever();
}

/// Has `child` connect by address, kills it, and expects that to be noticed within `limit`.
task<> kill_a_peer_without_a_socket(event_loop& loop, context& ucx, acceptor& door, const process& child,
                                    duration limit) {
  auto peer = co_await door.accept();
  worker local(loop, ucx, sharing::one_peer);
  const auto ours = local.address().serialise();
  const auto [none, theirs] = co_await when_all(peer.tag_send(ours, 0), peer.tag_recv_message(0));
  endpoint direct(local, address::parse(theirs.data));
  co_await direct.tag_recv(mutable_buffer(), 1);
  child.signal(SIGKILL);
  EXPECT_FAILS(errc::peer_lost, with_timeout(limit, direct.tag_recv(mutable_buffer(), 1)));
}

TRANSPORT_TEST(dead_peers, a_worker_for_one_peer_notices_a_death_without_the_bootstrap) {
  const auto near = start("by_address");
  co_await kill_a_peer_without_a_socket(loop, ucx, door, near, 1s);
  if (!over_rdma() || ::geteuid() != 0) co_return;
  // With pids of its own it is as good as on another host.
  const process far({"unshare", "--pid", "--mount-proc", "--kill-child", own_path(), "--role", "by_address",
                     GetParam(), std::to_string(door.port()), "0"});
  co_await kill_a_peer_without_a_socket(loop, ucx, door, far, 20s);
}

}  // namespace
}  // namespace coucx::testing
