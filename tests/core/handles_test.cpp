#include <algorithm>
#include <filesystem>
#include <fstream>
#include <numeric>

#include "harness.hpp"

namespace coucx::testing {
namespace {

using handles = transport_test;
using pools = loop_test;

bool names(const std::pair<std::error_code, std::string>& failure, std::string_view text) {
  return failure.first && failure.second.contains(text);
}

TEST(settings, an_option_applies_or_fails_by_name) {
  EXPECT_NE(config().modify("UCX_RNDV_THRESH", "12345").to_string().find("12345"), std::string::npos);
  EXPECT_EQ(context(std::move(config().modify("TLS", "tcp"))).to_string().find("posix/"), std::string::npos);
  for (const char* name : {"RNDV_TRESH", "UCX_RNDV_TRESH", "TCP_TX_SEG_SIZ", "MM_FIFO", "*", ""}) {
    EXPECT_TRUE(names(thrown_by([&] { config().modify(name, "1"); }), name)) << name;
  }
  EXPECT_TRUE(names(thrown_by([] { config().modify("MM_FIFO_SIZE", "lots"); }), "MM_FIFO_SIZE"));
  EXPECT_TRUE(names(thrown_by([] { context(std::move(config().modify("TLS", "nonesuch"))); }), "UCX_TLS"));
}

TEST(settings, the_users_choices_win_over_ours) {
  ::setenv("UCX_POSIX_FIFO_SIZE", "32", 1);
  const context ucx(std::move(config().modify("TCP_RX_SEG_SIZE", "16k")));
  event_loop loop;
  worker local(loop, ucx, sharing::one_peer);
  ::unsetenv("UCX_POSIX_FIFO_SIZE");
  EXPECT_EQ(local.address().profile().transport.fifo_size, 32U);
  EXPECT_EQ(local.address().profile().transport.tcp_send_segment, 8 * kib);
  endpoint self(local, local.address());
  EXPECT_EQ(std::get<1>(loop.run(when_all(self.tag_send({}, 1), self.tag_recv_message(1)))).tag, 1U);
}

TEST(settings, what_is_set_through_the_native_handle_reaches_every_ucp_context) {
  config settings;
  settings.modify("MM_FIFO_SIZE", "32");
  EXPECT_EQ(ucp_config_modify(settings.native_handle(), "ZCOPY_THRESH", "12345"), UCS_OK);
  EXPECT_EQ(settings.copy().to_string(), settings.to_string());
}

TEST(settings, a_file_is_read_as_editors_save_it) {
  const auto path =
      std::filesystem::temp_directory_path() / ("coucx-" + std::to_string(::getpid()) + ".conf");
  std::ofstream(path) << "\xef\xbb\xbf# comment\r\n\r\n  UCX_TLS = \"tcp\" \r\nRNDV_THRESH=8k";
  config settings;
  settings.load(path);
  EXPECT_EQ(settings.get("TLS"), "tcp");
  EXPECT_EQ(settings.get("UCX_RNDV_THRESH"), "8k");
  std::ofstream(path) << "TLS=tcp\nTSL=tcp\n";
  EXPECT_TRUE(names(thrown_by([&] { config().load(path); }), "line 2: setting UCX_TSL"));
  std::filesystem::remove(path);
  EXPECT_EQ(thrown_by([&] { config().load(path); }).first, std::errc::no_such_file_or_directory);
}

template <class Value>
void check_serialised(const bytes& good) {
  EXPECT_EQ(Value::parse(good).serialise(), good);
  std::mt19937 random(4);
  for (int i = 0; i < 500; ++i) {
    bytes bad = good;
    if (i % 2 == 0) bad.resize((good.size() + 1 + (random() % good.size())) % (good.size() + 9));
    if (bad.size() == good.size())
      bad.at(random() % bad.size()) ^= static_cast<std::byte>(1 << (random() % 8));
    const auto code = thrown_by([&] { return Value::parse(bad); }).first;
    EXPECT_TRUE(code == errc::malformed || code == errc::incompatible);
  }
  bytes newer = good;
  newer.at(4) = std::byte{9};
  EXPECT_TRUE(names(thrown_by([&] { return Value::parse(newer); }), "protocol version 9"));
}

TEST(serialised, values_come_back_whole_and_damage_is_detected) {
  event_loop loop;
  const context ucx;
  check_serialised<address>(worker(loop, ucx, sharing::one_peer).address().serialise());
  check_serialised<memory_descriptor>(local_memory::allocate(ucx, 100).descriptor().serialise());
}

task<> expect_everything_fails(endpoint& peer, const remote_memory& remote, errc code) {
  std::array<char, 8> text{};
  EXPECT_FAILS(code, peer.tag_send(text, 1));
  EXPECT_FAILS(code, peer.tag_send_sync(text, 1));
  EXPECT_FAILS(code, peer.tag_recv(text, 1));
  EXPECT_FAILS(code, peer.tag_probe(1));
  EXPECT_FAILS(code, peer.stream_send(text));
  EXPECT_FAILS(code, peer.stream_recv(text));
  EXPECT_FAILS(code, peer.am_send(1, {}, text));
  EXPECT_FAILS(code, peer.am_recv(1));
  EXPECT_FAILS(code, peer.put(text, remote));
  EXPECT_FAILS(code, peer.get(text, remote));
  EXPECT_FAILS(code, peer.atomic_fetch_add(remote, 0, 1));
  EXPECT_FAILS(code, peer.flush());
  EXPECT_EQ(thrown_by([&] { peer.fence(); }).first, code);
  EXPECT_EQ(peer.error(), code);
  EXPECT_EQ(peer.native_handle(), nullptr);
}

TRANSPORT_TEST(handles, closed_aborted_and_empty_ones_answer_with_errors) {
  const auto memory = local_memory::allocate(ucx, 64);
  auto [a, b] = co_await connected();
  const remote_memory remote(a, memory.descriptor());
  EXPECT_NE(a.to_string().find("lane"), std::string::npos);
  EXPECT_FALSE(a.peer_address().empty());
  co_await a.close();
  co_await a.close();
  co_await expect_everything_fails(a, remote, errc::closed);

  auto [c, d] = co_await connected();
  const remote_memory other(c, memory.descriptor());
  c.abort();
  co_await expect_everything_fails(c, other, errc::aborted);
  const std::error_code reason = co_await d.closed();
  EXPECT_EQ(reason, errc::peer_lost);

  endpoint none;
  co_await expect_everything_fails(none, remote, errc::invalid_handle);
  EXPECT_FAILS(errc::invalid_handle, none.close());
  EXPECT_FAILS(errc::invalid_handle, channel().recv());
  EXPECT_FAILS(errc::invalid_handle, rpc_client().call(1, {}));
  const context taken = std::move(ucx);
  EXPECT_EQ(thrown_by([&] { worker(loop, ucx); }).first, errc::invalid_handle);
}

TRANSPORT_TEST(handles, a_disabled_feature_is_an_error_on_either_side) {
  const context narrow(config_for(GetParam()), {.features = feature::tag});
  auto [a, b] = co_await connected(ucx, narrow);
  const auto memory = local_memory::allocate(ucx, 64);
  std::array<char, 8> text{};
  for (endpoint* peer : std::array{&a, &b}) {
    const remote_memory remote(*peer, memory.descriptor());
    EXPECT_FAILS(errc::feature_disabled, peer->stream_send(text));
    EXPECT_FAILS(errc::feature_disabled, peer->am_send(1, {}, text));
    EXPECT_FAILS(errc::feature_disabled, peer->put(text, remote));
    EXPECT_FAILS(errc::feature_disabled, peer->atomic_add(remote, 0, 1));
  }
  EXPECT_FAILS(errc::feature_disabled, b.stream_recv(text));
  co_await when_all(a.tag_send(text, 1), b.tag_recv(text, 1));
}

void destroy_in_order(std::string_view transport, const std::array<std::size_t, 6>& order) {
  std::optional<event_loop> loop(std::in_place);
  std::optional<context> ucx(config_for(transport));
  std::optional<worker> local(std::in_place, *loop, *ucx, sharing::one_peer);
  endpoint self(*local, local->address());
  auto memory = local_memory::allocate(*ucx, 4096);
  remote_memory remote(self, memory.descriptor());
  channel pipe(self);
  auto held =
      loop->run(when_all(self.am_send(1, {}, memory), self.am_recv(1), pipe.send(memory), pipe.recv()));
  const std::array<std::function<void()>, 6> destroy{
      [&] { loop.reset(); }, [&] { ucx.reset(); }, [&] { local.reset(); },
      [&] { self = {}; },    [&] { memory = {}; }, [&] { remote = {}, pipe = {}, held = {}; }};
  for (const std::size_t which : order) destroy.at(which)();
}

TEST(handle, every_order_of_destruction_is_safe_and_silent) {
  take_complaints();
  std::array<std::size_t, 6> order{0, 1, 2, 3, 4, 5};
  destroy_in_order("shm", order);
  const std::size_t descriptors = open_descriptors();
  for (int i = 0; std::ranges::next_permutation(order).found; ++i)
    destroy_in_order(i % 2 == 0 ? "shm" : "tcp", order);
  EXPECT_EQ(open_descriptors(), descriptors);
  EXPECT_EQ(take_complaints(), std::vector<std::string>());
}

TRANSPORT_TEST(handles, destroying_everything_cancels_waiters_and_prints_nothing) {
  take_complaints();
  std::vector<std::error_code> endings;
  {
    task_group waiters;
    const auto note = [&](std::error_code code) { endings.push_back(code); };
    std::array<char, 8> text{};
    const bytes large(mib);
    bytes room(mib);
    {
      auto [a, b] = co_await connected();
      worker shared(loop, ucx);
      channel pipe(b);
      co_await when_all(a.tag_send(text, 7), a.tag_send(std::span(large).first(20 * kib), 7),
                        a.am_send(7, {}, text));
      waiters.spawn(error_of(a.tag_send(large, 7)));
      waiters.spawn(error_of(a.am_send(7, {}, large)));
      waiters.spawn(error_of(b.tag_recv(text, 1)), note);
      waiters.spawn(error_of(b.stream_recv(text)), note);
      waiters.spawn(error_of(b.am_recv(1)), note);
      waiters.spawn(error_of(pipe.recv()), note);
      waiters.spawn(error_of(shared.tag_recv(text, 1)), note);
      waiters.spawn(error_of(shared.tag_recv(room, 1)), note);
      waiters.spawn(error_of(shared.am_recv(1)), note);
      waiters.spawn(error_of(door.accept()), note);
      co_await sleep_for(10ms);
      const auto waits = loop.waits();
      EXPECT_EQ(std::ranges::count(waits, "stream_recv with " + b.peer_name()), 1);
      EXPECT_EQ(b.counters().pending_operations, 4U);
      const acceptor gone = std::move(door);
    }
    co_await waiters.join();
  }
  co_await sleep_for(10ms);
  EXPECT_EQ(endings, std::vector<std::error_code>(8, errc::cancelled));
  EXPECT_EQ(take_complaints(), std::vector<std::string>());
}

// Under shared fate the kernel would be asked for a copy, and UCX aborts if its worker goes with one queued.
TRANSPORT_TEST(handles, a_tag_that_was_claimed_just_before_the_end_is_not_fetched_after_it) {
  const context together(config_for(GetParam()), {.shared_fate = true});
  const bytes large(mib);
  for (const sharing kind : {sharing::one_peer, sharing::many_peers}) {
    worker reader(loop, together, kind);
    worker writer(loop, together, kind);
    endpoint a(reader, writer.address());
    endpoint b(writer, reader.address());
    co_await b.tag_send("whole"sv, 2);
    task_group sending;
    sending.spawn(error_of(b.tag_send(large, 1)));
    co_await reader.tag_probe(1);
    sending.spawn(error_of(a.tag_send(large, 3)));  // Aborting this stops a worker with many peers too.
    const auto abort = [](endpoint& peer) -> task<> { co_return peer.abort(); };
    // The receive yields while it makes room for the message.
    const auto [received, none] = co_await when_all(error_of(reader.tag_recv_message(1)), abort(a));
    EXPECT_EQ(received, errc::aborted);
    if (kind == sharing::one_peer) continue;
    const auto whole = co_await reader.tag_recv_message(2);
    EXPECT_EQ(as_text(whole.data), "whole");
  }
}

LOOP_TEST(pools, random_use_keeps_buffers_apart_and_within_the_limit) {
  const context ucx;
  buffer_pool pool(ucx, {.limit = 8 * mib, .cutoff = 256 * kib, .alignment = 128});
  std::mt19937 random(5);
  std::vector<std::pair<pooled_buffer, std::byte>> out;
  for (int i = 0; i < 3000; ++i) {
    const std::size_t size = random() % (1U << (random() % 21));
    auto buffer = pool.try_acquire(size);
    if (buffer) {
      const std::size_t fitting = std::bit_ceil(std::max<std::size_t>(size, 128));
      EXPECT_EQ(buffer->capacity(), fitting <= 256 * kib ? fitting : size);
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer->data()) % 128, 0U);
      std::memset(buffer->data(), i, size);
      out.emplace_back(std::move(*buffer), static_cast<std::byte>(i));
    }
    while (!out.empty() && random() % 5 < 2) {
      std::swap(out.at(random() % out.size()), out.back());
      EXPECT_TRUE(same(out.back().first, bytes(out.back().first.size(), out.back().second)));
      out.pop_back();
    }
    EXPECT_LE(pool.stats().reserved_bytes, 8 * mib);
    EXPECT_EQ(pool.stats().used_buffers, out.size());
  }
  out.clear();
  const auto everything = co_await pool.acquire(8 * mib);
  EXPECT_TRUE(names(thrown_by([&] { pool.check_leaks(); }), "1 buffers"));
}

LOOP_TEST(pools, buffers_are_aligned_whatever_the_cutoff) {
  const context ucx;
  for (const std::size_t cutoff : {0, 1024, 4096, 100'000}) {
    buffer_pool pool(ucx, {.cutoff = cutoff, .alignment = 4096});
    std::vector<pooled_buffer> held;
    for (const std::size_t size : {0, 0, 1, 1, 512, 512, 5000, 5000}) {
      held.push_back(co_await pool.acquire(size));
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(held.back().data()) % 4096, 0U) << cutoff << ' ' << size;
    }
  }
}

LOOP_TEST(pools, waiters_are_served_in_order_and_buffers_outlive_the_pool) {
  pooled_buffer kept;
  task_group group;
  {
    const context ucx;
    buffer_pool pool(ucx, {.limit = 64 * kib});
    auto all = co_await pool.acquire(64 * kib);
    EXPECT_FAILS(errc::message_too_large, pool.acquire(65 * kib));
    EXPECT_FAILS(errc::timed_out, with_timeout(1ms, pool.acquire(1)));
    group.spawn(pool.acquire(40 * kib), [&](pooled_buffer got) { kept = std::move(got); });
    group.spawn(error_of(pool.acquire(1)), [](std::error_code code) { EXPECT_EQ(code, errc::cancelled); });
    all = {};
  }
  co_await group.join();
  kept.resize(kept.capacity());
  std::memset(kept.data(), 1, kept.size());
  EXPECT_EQ(kept.size(), 64 * kib);
}

}  // namespace
}  // namespace coucx::testing
