// Closing, flooding, and what the library does to the process around it.

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <ucs/debug/log_def.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "harness.hpp"

namespace coucx::testing {
namespace {

using processes = transport_test;

ROLE(send_and_exit) {
  channel pipe(peer);
  for (int i = 0; i < 1000; ++i) {
    const bytes data = pattern(static_cast<std::size_t>(i) * 3, static_cast<std::uint64_t>(i));
    co_await peer.tag_send(data, 1);
    co_await peer.am_send(1, {}, data);
    co_await peer.stream_send(data);
    co_await pipe.send(bytes_of(i));
  }
  if (argument == 1) co_await peer.close();
}

task<> read_a_thousand(endpoint& peer, channel& pipe) {
  for (int i = 0; i < 1000; ++i) {
    const bytes data = pattern(static_cast<std::size_t>(i) * 3, static_cast<std::uint64_t>(i));
    bytes streamed(data.size());
    const auto got = co_await when_all(peer.tag_recv_message(1), peer.am_recv(1), pipe.recv(),
                                       peer.stream_recv_exactly(streamed));
    EXPECT_TRUE(same(std::get<0>(got).data, data) && same(std::get<1>(got).payload(), data) &&
                std::get<2>(got).as<int>() == i && same(streamed, data));
  }
}

TRANSPORT_TEST(processes, a_late_reader_gets_everything_and_then_closed) {
  auto child = start("send_and_exit", 1);
  auto peer = co_await door.accept();
  channel pipe(peer);
  std::this_thread::sleep_for(200ms);  // Not even the loop runs.
  const int code = co_await child.wait();
  EXPECT_EQ(code, 0);
  co_await read_a_thousand(peer, pipe);
  std::array<char, 1> room{};
  EXPECT_FAILS(errc::closed, peer.tag_recv(room, 1));
  EXPECT_FAILS(errc::closed, peer.am_recv(1));
  EXPECT_FAILS(errc::closed, peer.stream_recv(room));
  EXPECT_FAILS(errc::closed, pipe.recv());
  co_await peer.close();
}

TRANSPORT_TEST(processes, dropping_an_endpoint_is_never_taken_for_a_close) {
  auto child = start("send_and_exit", 0);
  auto peer = co_await door.accept();
  channel pipe(peer);
  const std::error_code code = co_await error_of(read_a_thousand(peer, pipe));
  EXPECT_TRUE(!code || code == errc::peer_lost) << code.message();
  EXPECT_FAILS(errc::peer_lost, peer.tag_recv_message(1));
}

task<> flood(endpoint& peer, std::size_t family, std::size_t size) {
  const bytes data(size);
  const std::array<const_buffer, 2> pieces{std::span(data).first(size / 2),
                                           std::span(data).subspan(size / 2)};
  for (;;) {
    if (family == 0) co_await peer.tag_send(data, 1);
    if (family == 1) co_await peer.tag_send(pieces, 1);
    if (family == 2) co_await peer.am_send(1, {}, data);
    if (family == 3) co_await peer.stream_send(data);
  }
}

/// Floods every family with messages of `argument` bytes, and says when it can send no more.
ROLE(flood) {
  channel report(peer);
  task_group floods;
  for (std::size_t family = 0; family < 4; ++family) floods.spawn(flood(peer, family, argument));
  for (std::uint64_t before = 0; before != peer.counters().messages_sent;) {
    before = peer.counters().messages_sent;
    co_await sleep_for(300ms);
  }
  const std::uint64_t sent = peer.counters().messages_sent;
  co_await report.send(bytes_of(sent));
  co_await report.recv();
  co_await eventually([&] { return peer.counters().messages_sent > sent + 10; });
  co_await report.send({});
  co_await peer.closed();
  floods.cancel();
  co_await error_of(floods.join());
}

TRANSPORT_TEST(processes, a_flood_suspends_the_sender_and_memory_stays_bounded) {
  const auto first = co_await connected();  // It pays for the network worker.
  for (const std::size_t size : {std::size_t{100}, std::size_t{400}, std::size_t{520}, 9 * kib, 33 * kib}) {
    const std::size_t before = resident_bytes();
    const auto child = start("flood", size);
    auto peer = co_await door.accept();
    channel report(peer);
    co_await report.recv();
    // Pages that the sender maps too count half.
    if (!sanitized) EXPECT_LT(resident_bytes(), before + ((over_shm() ? 48 : 64) * mib)) << size;
    co_await report.send({});
    bytes room(5 * mib);
    co_await peer.stream_recv_exactly(room);
    co_await report.recv();
  }
}

task<> flood_channel(channel& pipe, std::size_t size) {
  const bytes data(size);
  for (;;) co_await pipe.send(data);
}

task<> until_stalled(const endpoint& peer) {
  for (std::uint64_t before = UINT64_MAX; before != peer.counters().messages_sent;) {
    before = peer.counters().messages_sent;
    co_await sleep_for(200ms);
  }
}

task<> pass_many(channel& from, channel& to, std::size_t size) {
  const bytes data = pattern(size);
  task_group sends;
  for (int i = 0; i < 50; ++i) sends.spawn(from.send(data));
  for (int i = 0; i < 50; ++i) {
    const auto got = co_await to.recv();
    EXPECT_TRUE(same(got, data));
  }
  co_await sends.join();
}

TRANSPORT_TEST(processes, floods_of_everything_at_once_stay_within_the_limit_and_stop_no_other_channel) {
  for (const auto& [limit, size] :
       {std::pair(4 * mib, kib), {4 * mib, 50 * kib}, {16 * mib, 200 * kib}, {64 * mib, mib}}) {
    const context limited(config_for(GetParam()), {.receive_limit = limit});
    auto [a, b] = co_await connected(ucx, limited);
    std::vector<channel> out;
    std::vector<channel> in;
    for (channel_id id = 0; id <= max_channel_id; ++id) {
      out.emplace_back(a, id);
      if (id < 40) in.emplace_back(b, id);  // The rest are never opened.
    }
    task_group floods;
    const std::size_t smallest = std::min(size, 50 * kib);
    for (std::size_t family = 0; family < 4; ++family) floods.spawn(flood(a, family, smallest));
    for (channel& each : std::span(out).subspan(1)) floods.spawn(flood_channel(each, size));
    // Half the limit gets used, even if it goes to the flows whose bytes cost the most.
    const std::size_t least = limit / 2 * smallest / detail::message_cost(smallest);
    co_await eventually([&] { return a.counters().bytes_sent >= least; });
    co_await until_stalled(a);
    EXPECT_LE(a.counters().bytes_sent, limit) << size;
    for (const std::size_t other : {std::size_t{8}, 30 * kib, over_rdma() ? 100 * kib : mib})
      co_await pass_many(out[0], in[0], other);
    for (int i = 0; i < 200; ++i) co_await when_all(b.tag_recv_message(1), b.am_recv(1), in[1].recv());
    EXPECT_FALSE(a.error());
  }
}

TRANSPORT_TEST(processes, a_flood_of_tags_to_a_shared_worker_waits_and_goes_with_its_endpoint) {
  worker shared(loop, ucx);
  acceptor entrance(shared, "127.0.0.1", 0);
  auto [a, b] = co_await when_all(connect(loop, ucx, "127.0.0.1", entrance.port()), entrance.accept());
  task_group floods;
  floods.spawn(error_of(flood(a, 0, 32 * kib)));
  co_await until_stalled(a);
  EXPECT_LE(a.counters().bytes_sent, ucx.options().receive_limit / 4);
  for (std::size_t read = 0; read < (over_rdma() ? 16 : 100) * mib; read += 32 * kib)
    co_await shared.tag_recv_message(1);
  co_await shared.tag_probe(1);
  b = {};
  EXPECT_FALSE(shared.try_tag_probe(1));
  co_await floods.join();
}

ROLE(cycle) {
  for (std::uint64_t i = 0; i < argument; ++i) {
    std::uint16_t port = 0;
    co_await peer.tag_recv(bytes_of(port), 1);
    auto next = co_await connect(loop, ucx, "127.0.0.1", port);
    co_await next.tag_send("unread"sv, 1);
    if (i % 2 == 0) co_await next.close();
  }
}

TRANSPORT_TEST(processes, two_thousand_connections_leave_nothing_behind) {
  worker shared(loop, ucx);
  acceptor shared_door(shared, "127.0.0.1", 0);
  const std::uint64_t cycles = over_rdma() ? 80 : 2000 / (sanitized ? 5 : 1);
  auto child = start("cycle", cycles);
  auto peer = co_await door.accept();
  std::size_t descriptors = 0;
  std::size_t memory = 0;
  for (std::uint64_t i = 0; i < cycles - 1; ++i) {
    if (i == (over_rdma() ? 16 : 100)) {
      descriptors = open_descriptors();
      memory = resident_bytes();
    }
    acceptor& entrance = i % 8 >= 6 ? shared_door : door;
    const std::uint16_t port = entrance.port();
    co_await peer.tag_send(bytes_of(port), 1);
    auto accepted = co_await as_result(with_timeout(10s, entrance.accept()));
    if (accepted) co_await accepted->closed();
    EXPECT_TRUE(accepted) << i;
  }
  EXPECT_LE(open_descriptors(), descriptors + 15);
  // UCX frees a queue pair once the card reports it drained, which Soft-RoCE never does.
  const bool keeps_queue_pairs = over_rdma() && rdma_port().starts_with("rxe");
  if (!sanitized && !keeps_queue_pairs) EXPECT_LT(resident_bytes(), memory + (8 * mib));
}

ROLE(leave) { co_await peer.close(); }

TRANSPORT_TEST(processes, an_idle_loop_sleeps_without_a_tick) {
  const auto child = start("leave");
  auto gone = co_await door.accept();
  co_await gone.closed();
  auto [a, b] = co_await connected();
  co_await sleep_for(50ms);
  const auto before = cpu_time();
  EXPECT_FAILS(errc::timed_out, with_timeout(1s, b.tag_recv_message(1)));
  EXPECT_LT(cpu_time() - before, 10ms);
}

ROLE(fork_and_serve) {
  const auto memory = local_memory::allocate(ucx, 4);
  const auto described = memory.descriptor().serialise();
  co_await peer.tag_send(described, 0);
  // One child unwinds every handle that it inherited. The other outlives us.
  const pid_t brief = ::fork();
  if (brief == 0) co_return;
  ::waitpid(brief, nullptr, 0);
  const pid_t lasting = ::fork();
  if (lasting == 0) {
    ::sleep(20);
    ::_exit(0);
  }
  co_await peer.tag_send(bytes_of(lasting), 1);
  co_await peer.tag_recv(mutable_buffer(), 2);
  ::raise(SIGKILL);
}

TRANSPORT_TEST(processes, forked_children_neither_break_a_connection_nor_hide_a_death) {
  const process child({own_path(), "--role", "fork_and_serve", GetParam(), std::to_string(door.port()), "0"},
                      {"ASAN_OPTIONS=detect_leaks=0"});
  auto peer = co_await door.accept();
  const auto remote = co_await region_of(peer);
  pid_t lasting = 0;
  co_await peer.tag_recv(bytes_of(lasting), 1);
  co_await peer.atomic_add(remote, 0, 1);
  co_await peer.tag_send({}, 2);
  EXPECT_FAILS(errc::peer_lost, with_timeout(1s, peer.tag_recv(mutable_buffer(), 1)));
  EXPECT_EQ(::kill(lasting, SIGKILL), 0);
}

/// The descriptors that a program gets when we start it now.
task<std::size_t> count_inherited() {
  const process child({"sleep", "30"});
  const std::filesystem::path about = "/proc/" + std::to_string(child.pid());
  co_await eventually([&] {
    std::string line;
    std::getline(std::ifstream(about / "stat"), line);
    return line.contains("(sleep) S");
  });
  co_return std::distance(std::filesystem::directory_iterator(about / "fd"), {});
}

TRANSPORT_TEST(processes, a_program_that_we_start_inherits_nothing_and_keeps_no_port_busy) {
  const std::size_t from_our_parent = co_await count_inherited();
  const auto own = co_await connected();
  worker server(loop, ucx);
  worker client(loop, ucx);
  std::optional<listener> entrance(std::in_place, server, listener_host(), 0);
  const std::uint16_t port = entrance->port();
  const auto ends = co_await when_all(connect_to_listener(client, listener_host(), port), entrance->accept());
  const auto memory = local_memory::allocate(ucx, 1);
  const std::size_t inherited = co_await count_inherited();
  EXPECT_EQ(inherited, from_our_parent);
  if (over_rdma()) co_return;  // There, connections keep the port.
  entrance.reset();
  entrance.emplace(server, listener_host(), port);
}

ROLE(await_hangup) {
  if (argument == 1) std::signal(SIGHUP, [](int) { ::_exit(42); });
  const worker another(loop, context());
  co_await peer.tag_send({}, 1);
  co_await peer.closed();
}

TRANSPORT_TEST(processes, sighup_acts_as_it_would_without_the_library) {
  std::signal(SIGHUP, SIG_DFL);
  for (const std::uint64_t own_handler : {0U, 1U}) {
    auto child = start("await_hangup", own_handler);
    auto peer = co_await door.accept();
    co_await peer.tag_recv(mutable_buffer(), 1);
    child.signal(SIGHUP);
    const int code = co_await child.wait();
    EXPECT_EQ(code, own_handler == 1 ? 42 : 128 + SIGHUP);
  }
}

unsigned messages_seen_by_the_program = 0;

bool ucx_logs_to_the_sink() {
  take_complaints();
  ucs_log(UCS_LOG_LEVEL_WARN, "a warning from the program's own use of UCX");
  return !take_complaints().empty();
}

const bool added_hooks = add_program("hooks", [](std::string_view how, std::uint16_t /*port*/) {
  EXPECT_EQ(ucs_log_num_handlers(), 1U) << "loading the library changes nothing";
  EXPECT_FALSE(ucx_logs_to_the_sink());
  const auto on_hangup = +[](int) { ::_exit(42); };
  std::signal(SIGHUP, on_hangup);
  if (how == "keep") keep_ucx_log();
  if (how == "own_handler") {
    ucs_log_push_handler([](const char*, unsigned, const char*, ucs_log_level_t,
                            const ucs_log_component_config_t*, const char*, va_list) {
      ++messages_seen_by_the_program;
      return UCS_LOG_FUNC_RC_STOP;
    });
  }
  const context ucx;
  EXPECT_EQ(ucx_logs_to_the_sink(), how == "default");
  EXPECT_EQ(messages_seen_by_the_program, how == "own_handler" ? 1U : 0U);
  EXPECT_EQ(std::signal(SIGHUP, SIG_DFL), on_hangup);
  return 0;
});

TEST(process, hooks_come_with_the_first_context_and_leave_the_programs_own_alone) {
  event_loop loop;
  for (const char* how : {"default", "keep", "own_handler"}) {
    process child({own_path(), "--role", "hooks", how, "0", "0"});
    EXPECT_EQ(loop.run(child.wait()), 0) << how;
  }
}

task<> fill_shared_memory(event_loop& loop, context& ucx) {
  // What a killed process left behind goes. What is in use, even if only mapped, stays.
  std::ofstream("/dev/shm/ucx_shm_posix_abandoned") << "x";
  std::ofstream("/dev/shm/ucx_shm_posix_mapped") << "x";
  const int fd = ::open("/dev/shm/ucx_shm_posix_mapped", O_RDWR);
  EXPECT_NE(::mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), MAP_FAILED);
  ::close(fd);
  acceptor door(loop, ucx, "127.0.0.1", 0);
  auto [a, b] = co_await when_all(connect(loop, ucx, "127.0.0.1", door.port()), door.accept());
  EXPECT_FALSE(std::filesystem::exists("/dev/shm/ucx_shm_posix_abandoned"));
  EXPECT_TRUE(std::filesystem::exists("/dev/shm/ucx_shm_posix_mapped"));

  std::ofstream("/dev/shm/filler") << std::string(32 * mib, 'x');
  const auto memory = local_memory::allocate(ucx, 64 * mib);
  std::memset(memory.data(), 1, memory.size());
  const auto [code, text] = thrown_by([&] { worker(loop, ucx); });
  EXPECT_EQ(code, errc::no_resources);
  EXPECT_NE(text.find("/dev/shm"), std::string::npos) << text;
  // Unread messages move to the heap.
  channel out(a);
  channel in(b);
  task_group sends;
  for (std::size_t family = 0; family < 4; ++family)
    sends.spawn(error_of(flood(a, family, 4 * kib * (1 + family))));
  sends.spawn(error_of(flood_channel(out, 4 * kib)));
  co_await until_stalled(a);
  EXPECT_GT(a.counters().bytes_sent, 20 * mib);
  for (int i = 0; i < 200; ++i) co_await when_all(b.tag_recv_message(1), b.am_recv(1), in.recv());
  // The announcements of large ones cannot, and need more queue buffers than UCX can get.
  const bytes large(mib);
  const bytes header(2 * kib);
  for (int i = 0; i < 200; ++i) sends.spawn(error_of(b.am_send(2, header, large)));
  const std::error_code end = co_await a.closed();
  EXPECT_EQ(end, errc::no_resources);
  co_await sends.join();
}

const bool added = add_program("small_dev_shm", [](std::string_view /*transport*/, std::uint16_t /*port*/) {
  if (::unshare(CLONE_NEWNS) != 0 || ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      ::mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=20m") != 0) {
    return 77;
  }
  event_loop loop;
  context ucx;
  const std::size_t descriptors = open_descriptors();
  loop.run(with_timeout(30s, fill_shared_memory(loop, ucx)));
  loop.run(sleep_for(100ms));
  EXPECT_EQ(open_descriptors(), descriptors);
  return 0;
});

TEST(process, a_full_dev_shm_is_named_and_crashes_nothing) {
  event_loop loop;
  for (const char* setting : {"UCX_WARN_UNUSED_ENV_VARS=n", "UCX_LOG_LEVEL=fatal"}) {
    process child({own_path(), "--role", "small_dev_shm", "shm", "0", "0"}, {setting});
    const int code = loop.run(child.wait());
    if (code == 77) GTEST_SKIP() << "mounting a private /dev/shm needs CAP_SYS_ADMIN";
    EXPECT_EQ(code, 0) << setting;
  }
}

}  // namespace
}  // namespace coucx::testing
