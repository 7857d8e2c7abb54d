#include "harness.hpp"

namespace coucx::testing {
namespace {

/// Each check runs on allocated and on registered memory, with and without shared fate: all three paths.
struct remote_access : transport_test {
  struct setting {
    endpoint& peer;
    endpoint& owner;
    local_memory& memory;
    remote_memory& remote;
  };

  task<> on_every_path(task<> (*check)(setting), access rights = access::read_write) {
    for (const bool shared_fate : {false, true}) {
      const context shared(config_for(GetParam()), {.shared_fate = shared_fate});
      acceptor entrance(loop, shared, "127.0.0.1", 0);
      auto [a, b] = co_await when_all(connect(loop, shared, "127.0.0.1", entrance.port()), entrance.accept());
      for (const bool allocated : {false, true}) {
        SCOPED_TRACE(std::string(allocated ? "allocated" : "registered") +
                     (shared_fate ? ", shared fate" : ""));
        bytes heap(2 * mib);
        auto memory = allocated ? local_memory::allocate(shared, heap.size(), rights)
                                : local_memory(shared, heap, rights);
        remote_memory remote(a, memory_descriptor::parse(memory.descriptor().serialise()));
        const rma_path unmapped = shared_fate || over_rdma() ? rma_path::native : rma_path::served;
        EXPECT_EQ(remote.path(), allocated && over_shm() ? rma_path::mapped : unmapped);
        const setting current{a, b, memory, remote};
        co_await check(current);
      }
      co_await when_all(a.close(), b.close());
    }
  }
};

task<> check_put_and_get(remote_access::setting on) {
  for (const std::size_t size : {std::size_t{0}, std::size_t{1}, std::size_t{333}, 8 * kib, 61 * kib, mib}) {
    const bytes sent = pattern(size, size);
    const std::size_t offset = on.remote.size() - size;
    co_await when_all(on.peer.put_notify(sent, on.remote, offset, 4), on.owner.tag_recv(mutable_buffer(), 4));
    EXPECT_TRUE(same(on.memory.bytes().subspan(offset), sent)) << size;
    bytes got(size);
    co_await when_all(on.peer.put(sent, on.remote, 1), on.peer.flush());
    EXPECT_TRUE(same(on.memory.bytes().subspan(1, size), sent)) << size;
    on.peer.fence();
    co_await on.peer.get(got, on.remote, offset);
    EXPECT_TRUE(same(got, on.memory.bytes().subspan(offset))) << size;
  }
  const bool mapped = on.remote.path() == rma_path::mapped;
  EXPECT_TRUE(mapped ? same(on.remote.mutable_view(), on.memory) : on.remote.view().empty());
}

TRANSPORT_TEST(remote_access, put_get_and_notify) { return on_every_path(check_put_and_get); }

/// The put is not awaited, so only the fence keeps `flag` behind it.
template <operation Flag>
task<> expect_the_data_first(remote_access::setting on, std::size_t size, Flag flag) {
  std::memset(on.memory.data(), 0, size + 8);
  const bytes data = pattern(size);
  task_group putting;
  putting.spawn(on.peer.put(data, on.remote, 8));
  on.peer.fence();
  co_await flag;
  EXPECT_TRUE(same(on.memory.bytes().subspan(8, size), data)) << size;
  co_await putting.join();
}

task<> flag_on_a_new_channel(remote_access::setting on, channel_id id) {
  channel out(on.peer, id);
  channel in(on.owner, id);
  co_await when_all(out.send("!"sv), in.recv());
}

task<> check_fence(remote_access::setting on) {
  endpoint& peer = on.peer;
  channel_id id = on.memory.buffer().registration()->segment ? 0 : 8;
  channel out(peer, id);
  channel in(on.owner, id);
  const auto cell = local_memory::allocate(context(peer.state().context->shared_from_this()), 8);
  const remote_memory elsewhere(peer, cell.descriptor());
  std::array<char, 1> mark{};
  for (const std::size_t size : {std::size_t{64}, 20 * kib, mib}) {
    co_await expect_the_data_first(on, size, peer.atomic_add(on.remote, 0, 1));
    co_await expect_the_data_first(on, size, peer.atomic_add(elsewhere, 0, 1));
    co_await expect_the_data_first(on, size, when_all(peer.tag_send({}, 1), on.owner.tag_recv(mark, 1)));
    co_await expect_the_data_first(on, size, when_all(peer.am_send(1, {}, {}), on.owner.am_recv(1)));
    co_await expect_the_data_first(on, size, when_all(peer.stream_send(mark), on.owner.stream_recv(mark)));
    co_await expect_the_data_first(on, size, when_all(out.send("!"sv), in.recv()));
    co_await expect_the_data_first(on, size, flag_on_a_new_channel(on, ++id));
  }
}

TRANSPORT_TEST(remote_access, no_flag_overtakes_a_put_across_a_fence) { return on_every_path(check_fence); }

template <class T>
task<> check_atomics_of(remote_access::setting on) {
  std::mt19937_64 random(3);
  endpoint& peer = on.peer;
  std::memset(on.memory.data(), 0, 32);
  T model = 0;
  for (int i = 0; i < 200; ++i) {
    const auto operand = static_cast<T>(random());
    const T expected = i % 20 == 9 ? model : static_cast<T>(model + 1);
    const T before = model;
    T old = model;
    // clang-format off
    switch (i % 10) {
      case 0: co_await peer.atomic_add(on.remote, 8, operand); model += operand; break;
      case 1: old = co_await peer.atomic_fetch_add(on.remote, 8, operand); model += operand; break;
      case 2: co_await peer.atomic_and(on.remote, 8, operand); model &= operand; break;
      case 3: old = co_await peer.atomic_fetch_or(on.remote, 8, operand); model |= operand; break;
      case 4: old = co_await peer.atomic_fetch_and(on.remote, 8, operand); model &= operand; break;
      case 5: co_await peer.atomic_or(on.remote, 8, operand); model |= operand; break;
      case 6: co_await peer.atomic_xor(on.remote, 8, operand); model ^= operand; break;
      case 7: old = co_await peer.atomic_fetch_xor(on.remote, 8, operand); model ^= operand; break;
      case 8: old = co_await peer.atomic_swap(on.remote, 8, operand); model = operand; break;
      default: old = co_await peer.atomic_compare_swap(on.remote, 8, expected, operand);
               model = expected == model ? operand : model;
    }
    // clang-format on
    EXPECT_EQ(old, before) << i;
    EXPECT_EQ(value_from<T>(on.memory.bytes().subspan(8, sizeof(T))), model) << i;
    EXPECT_EQ(value_from<T>(on.memory.bytes().subspan(8 + sizeof(T), sizeof(T))), 0U);
  }
}

TRANSPORT_TEST(remote_access, atomics_match_a_model_at_both_widths) {
  co_await on_every_path(check_atomics_of<std::uint32_t>);
  co_await on_every_path(check_atomics_of<std::uint64_t>);
}

task<> check_bad_accesses(remote_access::setting on) {
  bytes data = pattern(100 * kib);
  const bytes untouched(on.memory.size());
  EXPECT_FAILS(errc::out_of_bounds, on.peer.put(data, on.remote, on.remote.size() - data.size() + 1));
  EXPECT_FAILS(errc::out_of_bounds, on.peer.get(data, on.remote, SIZE_MAX - 5));
  EXPECT_FAILS(errc::out_of_bounds, on.peer.atomic_add(on.remote, on.remote.size(), 1));
  EXPECT_FAILS(errc::misaligned, on.peer.atomic_add(on.remote, 4, std::int64_t{1}));
  EXPECT_FAILS(errc::invalid_handle, on.owner.put(data, on.remote));
  EXPECT_TRUE(same(on.memory, untouched));
  const bool must_be_told = on.remote.path() == rma_path::native;
  if (must_be_told) co_await when_all(on.peer.tag_send({}, 1), on.owner.tag_recv(mutable_buffer(), 1));
  on.memory = {};
  if (must_be_told) co_await when_all(on.owner.tag_send({}, 1), on.peer.tag_recv(mutable_buffer(), 1));
  EXPECT_FAILS(errc::region_released, on.peer.put(data, on.remote));
  EXPECT_FAILS(errc::region_released, on.peer.get(data, on.remote));
  EXPECT_FAILS(errc::region_released, on.peer.atomic_add(on.remote, 0, 1));
}

task<> check_read_only(remote_access::setting on) {
  int value = 1;
  EXPECT_FAILS(errc::access_denied, on.peer.put(bytes_of(value), on.remote));
  EXPECT_FAILS(errc::access_denied, on.peer.atomic_swap(on.remote, 0, 1));
  co_await on.peer.get(bytes_of(value), on.remote);
  EXPECT_EQ(value, 0);
  EXPECT_TRUE(on.remote.mutable_view().empty());
}

TRANSPORT_TEST(remote_access, bad_accesses_fail_and_change_nothing) {
  co_await on_every_path(check_bad_accesses);
  co_await on_every_path(check_read_only, access::read);
}

TRANSPORT_TEST(remote_access, constant_bytes_can_be_read_even_from_a_read_only_mapping) {
  static_assert(!std::constructible_from<local_memory, context&, bytes>, "a temporary would dangle");
  auto [a, b] = co_await connected();
  const bytes on_the_heap = pattern(100 * kib);
  static constexpr std::array<char, 9000> in_the_program{'r', 'o'};
  for (const const_buffer& published : {const_buffer(on_the_heap), const_buffer(in_the_program)}) {
    const local_memory memory(ucx, published, access::read);
    const remote_memory remote(a, memory.descriptor());
    bytes got(published.size());
    co_await a.get(got, remote);
    EXPECT_TRUE(same(got, published));
    EXPECT_FAILS(errc::access_denied, a.put(got, remote));
    co_await when_all(b.tag_send(memory, 1), a.tag_recv(got, 1));
    EXPECT_EQ(thrown_by([&] { std::ignore = a.tag_recv(memory, 1); }).first, errc::access_denied);
  }
  EXPECT_EQ(local_memory(ucx, on_the_heap).descriptor().rights(), access::read);
  EXPECT_EQ(thrown_by([&] { const local_memory writable(ucx, on_the_heap, access::read_write); }).first,
            errc::invalid_argument);
}

TRANSPORT_TEST(remote_access, the_target_checks_for_itself) {
  auto [a, b] = co_await connected();
  bytes heap(200 * kib);
  const local_memory memory(ucx, std::span(heap).first(100 * kib), access::write);
  const remote_memory remote(a, memory.descriptor());
  remote.state()->path = rma_path::served;    // Over RDMA it would be the card that checks.
  remote.state()->bounds.size = heap.size();  // As a faulty requester would believe.
  remote.state()->bounds.rights = access::read_write;
  bytes data = pattern(150 * kib);
  EXPECT_FAILS(errc::out_of_bounds, a.put(data, remote));
  EXPECT_FAILS(errc::access_denied, a.get(std::span(data).first(8), remote));
  EXPECT_TRUE(same(heap, bytes(heap.size())));
}

TRANSPORT_TEST(remote_access, a_stale_descriptor_never_reaches_a_new_region) {
  auto [a, b] = co_await connected();
  const auto stale = local_memory::allocate(ucx, 4096).descriptor();
  const auto successor = local_memory::allocate(ucx, 4096);  // It reuses the file descriptor.
  const remote_memory remote(a, stale);
  EXPECT_FAILS(errc::region_released, a.put("x"sv, remote));
  EXPECT_TRUE(same(successor, bytes(4096)));
}

ROLE(add_a_thousand) {
  const auto described = co_await peer.tag_recv_message(0);
  const remote_memory remote(peer, memory_descriptor::parse(described.data));
  for (int i = 0; i < 1000; ++i) co_await peer.atomic_add(remote, 0, 1);
  co_await peer.close();
}

TRANSPORT_TEST(remote_access, atomics_from_mapped_and_served_peers_add_up) {
  const context owner(config_for(over_rdma() ? "cards" : GetParam()));
  door = acceptor(loop, owner, "127.0.0.1", 0);
  const auto memory = local_memory::allocate(owner, 4);
  const auto described = memory.descriptor().serialise();
  std::vector<process> children;
  std::vector<endpoint> peers;
  for (const char* transport : {"shm", "tcp", over_rdma() ? "rdma" : "shm"}) {
    children.emplace_back(std::vector<std::string>{own_path(), "--role", "add_a_thousand", transport,
                                                   std::to_string(door.port()), "0"});
    peers.push_back(co_await door.accept());
  }
  for (auto& each : peers) co_await each.tag_send(described, 0);
  for (auto& each : peers) co_await each.closed();
  EXPECT_EQ(value_from<int>(memory), 3000);
}

TRANSPORT_TEST(remote_access, thousands_at_once_both_ways_fit_the_least_receive_limit) {
  const context tight(config_for(GetParam()), {.receive_limit = 4 * mib});
  auto [a, b] = co_await connected(tight, tight);
  std::uint64_t cell = 0;
  const local_memory memory(tight, bytes_of(cell));
  const remote_memory from_a(a, memory.descriptor());
  const remote_memory from_b(b, memory.descriptor());
  co_await when_all(a.flush(), b.flush());
  task_group accesses;
  for (int i = 0; i < 4000; ++i) {
    accesses.spawn(a.atomic_add(from_a, 0, std::uint64_t{1}));
    accesses.spawn(b.atomic_add(from_b, 0, std::uint64_t{1}));
  }
  co_await accesses.join();
  EXPECT_EQ(cell, 8000U);
}

TRANSPORT_TEST(remote_access, the_copy_used_for_device_memory_works_on_the_host) {
  for (const std::size_t size : {std::size_t{1}, mib}) {
    const bytes from = pattern(size);
    bytes to(size);
    EXPECT_TRUE(ucx.state()->copy_through_ucx(to, from).ok());
    EXPECT_TRUE(same(to, from));
  }
  co_return;
}

}  // namespace
}  // namespace coucx::testing
