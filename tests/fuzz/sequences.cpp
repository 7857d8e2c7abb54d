// libFuzzer targets for the state machines behind the parsers. Each input is a sequence of well-formed
// frames, which one end of a real connection sends in whatever order, while the other uses the library. That
// may fail in any way but a crash or a hang. COUCX_FUZZ_TARGET names the function.

#include <fuzzer/FuzzedDataProvider.h>
#include <sys/epoll.h>

#include <coucx/coucx.hpp>

#include "net/handshake_messages.hpp"

namespace fuzz {

using namespace coucx;
using namespace coucx::detail;
using namespace std::chrono_literals;

struct world {
  world() {
    server.handle(0, [](message request) -> task<message> { co_return request; });
    server.handle(1, [](const message&) -> task<> { co_await sleep_for(1h); });
  }

  static world& get() {
    ::setenv("UCX_NET_DEVICES", "lo", 1);
    static world& only = *new world;
    return only;
  }

  event_loop loop;
  context over_shm{{.cancel_grace = 1ms}};
  context over_tcp{std::move(config().modify("TLS", "tcp")), {.cancel_grace = 1ms}};
  std::array<acceptor, 2> doors{acceptor(loop, over_shm, "127.0.0.1", 0),
                                acceptor(loop, over_tcp, "127.0.0.1", 0)};
  rpc_server server;
  std::vector<std::byte> room = std::vector<std::byte>(100'000);
};

/// Makes a frame of the kind with that index. Its fields are mostly small, or one of `names`, so that they
/// meet.
template <class Frames, std::size_t Index = 0>
Frames make_frame(std::size_t index, FuzzedDataProvider& input, std::span<const std::uint64_t> names) {
  if constexpr (Index + 1 < std::variant_size_v<Frames>) {
    if (index != Index) return make_frame<Frames, Index + 1>(index, input, names);
  }
  using frame = std::variant_alternative_t<Index, Frames>;
  std::array<std::uint64_t, (sizeof(frame) + 7) / 8> words{};
  for (std::uint64_t& word : words) {
    const std::size_t pick = input.ConsumeIntegral<std::uint8_t>() % (names.size() + 16);
    word = pick < 15 ? pick : pick < 16 ? input.ConsumeIntegral<std::uint64_t>() : names[pick - 16];
  }
  words[0] = Index | (input.ConsumeIntegral<std::uint8_t>() % 3U << 8U) | (words[0] << 32U);
  return value_from<frame>({words.data(), sizeof(frame)});
}

class conversation {
 public:
  conversation(FuzzedDataProvider& input, context& ucx, endpoint forger, endpoint user)
      : input_(input),
        forger_(std::move(forger)),
        user_(std::move(user)),
        pool_(ucx),
        memory_(local_memory::allocate(ucx, 4096)),
        on_heap_(ucx, world::get().room),
        remote_(user_, on_heap_.descriptor()) {}

  task<> run() {
    for (int step = 0; step < 40 && input_.remaining_bytes() > 0; ++step) {
      const auto choice = input_.ConsumeIntegral<std::uint8_t>() % 8;
      if (choice < 2) forge_control();
      if (choice == 2 || choice == 3) forge_channel_frame();
      if (choice == 4) forge_batch();
      if (choice == 5 || choice == 6) std::ignore = caught([this] { act(); });
      for (int turns = choice == 7 ? 4 : 1; turns > 0; --turns) co_await yield();
    }
    tasks_.cancel();
    co_await tasks_.join();
  }

 private:
  void post(am_id id, const_buffer header, const_buffer payload, bool by_rendezvous = false) {
    auto carrier = std::make_unique<owned_send>();
    carrier->payload = block(payload);
    forger_.state().post(id, header, carrier->payload.bytes(), carrier,
                         by_rendezvous ? UCP_AM_SEND_FLAG_RNDV : UCP_AM_SEND_FLAG_EAGER);
  }

  [[nodiscard]] std::array<std::uint64_t, 6> names() const {
    return {memory_.buffer().registration()->key, 4096, 4088, 100'000, std::uint64_t{1} << 40, UINT64_MAX};
  }

  void forge_control() {
    const auto frame = make_frame<control_frame>(
        input_.ConsumeIntegral<std::uint8_t>() % std::variant_size_v<control_frame>, input_, names());
    const list_entry entry{names()[0], input_.ConsumeIntegral<std::uint8_t>(),
                           input_.ConsumeIntegral<std::uint16_t>() % 5000U};
    const std::vector<std::byte> ones(input_.PickValueInArray({0, 0, 1, 9, 4001}), std::byte{1});
    const const_buffer payload =
        std::holds_alternative<list_frame>(frame) ? bytes_of(entry) : const_buffer(ones);
    if (parse_control(header_of(frame), payload.size())) post(control_am_id, header_of(frame), payload);
  }

  am_id some_channel() { return first_channel_am_id + input_.PickValueInArray({0U, 0U, 10U, 11U, 62U, 63U}); }

  void forge_channel_frame() {
    auto frame = make_frame<channel_frame>(
        input_.ConsumeIntegral<std::uint8_t>() % std::variant_size_v<channel_frame>, input_, names());
    // Only memory of our own is ever named.
    if (auto* loan = std::get_if<loan_frame>(&frame)) loan->segment = segment_;
    if (auto* lease = std::get_if<lease_frame>(&frame)) lease->lease = segment_;
    const bool is_large = std::holds_alternative<large_frame>(frame);
    const auto payload = std::span(world::get().room).first(is_large ? 70'000 : 0);
    if (parse_channel_frame(header_of(frame), payload.size()))
      post(some_channel(), header_of(frame), payload, is_large && input_.ConsumeBool());
  }

  /// It holds a call, a reply or a cancellation.
  void forge_batch() {
    struct [[gnu::packed]] {
      batch_sequence sequence;
      batch_length length;
      rpc_header header;
    } const batch{input_.ConsumeIntegral<std::uint8_t>() % 6U,
                  input_.PickValueInArray<batch_length>({0, 8, 12, 12}),
                  {input_.ConsumeIntegral<std::uint8_t>() % 6U, input_.ConsumeIntegral<std::uint8_t>() % 3U}};
    post(some_channel(), {}, {&batch, sizeof(batch) - sizeof(rpc_header) + batch.length});
  }

  template <operation Op>
  void start(Op op) {
    tasks_.spawn(as_result(std::move(op)));
  }

  void act() {
    const auto bytes = std::span(world::get().room).first(input_.PickValueInArray({8, 4000, 100'000}));
    switch (input_.ConsumeIntegral<std::uint8_t>() % 16) {
      case 0:
        pipe_ = channel(user_);
        break;
      case 1:
        pipe_ = {};
        break;
      case 2:
        start(pipe_.recv());
        break;
      case 3:
        start(pipe_.send(bytes));
        break;
      case 4:
        start(pipe_.lend(pool_.try_acquire(bytes.size()).value()));
        break;
      case 5:
        start(pipe_.send(pool_.try_acquire(bytes.size()).value()));
        break;
      case 6:
        start(pipe_.shutdown());
        break;
      case 7:
        start(world::get().server.serve(user_));
        break;
      case 8:
        client_ = rpc_client(user_, {.channel = 10});
        break;
      case 9:
        start(client_.call(0, bytes));
        break;
      case 10:
        start(user_.get(bytes, remote_));
        break;
      case 11:
        start(user_.put(bytes, remote_));
        break;
      case 12:
        user_.fence();
        break;
      case 13:
        start(user_.flush());
        break;
      case 14:
        start(user_.tag_recv(bytes, 0, 0));
        break;
      default:
        start(user_.close());
    }
  }

  FuzzedDataProvider& input_;
  endpoint forger_;
  endpoint user_;
  buffer_pool pool_;
  local_memory memory_;
  segment_name segment_ = memory_.buffer().registration()->segment.name();
  local_memory on_heap_;
  remote_memory remote_;
  channel pipe_;
  rpc_client client_;
  task_group tasks_;
};

task<> frames(FuzzedDataProvider& input) {
  world& all = world::get();
  const bool over_shm =
      input.ConsumeIntegral<std::uint8_t>() % 8 == 1;  // Its connections take longer to make.
  context& ucx = over_shm ? all.over_shm : all.over_tcp;
  acceptor& door = all.doors.at(over_shm ? 0 : 1);
  auto [forger, user] = co_await when_all(connect(all.loop, ucx, "127.0.0.1", door.port()), door.accept());
  conversation talk(input, ucx, std::move(forger), std::move(user));
  co_await talk.run();
}

/// Every address in these is that of a live worker of our own, since UCX cannot check one.
task<> handshakes(FuzzedDataProvider& input) {
  world& all = world::get();
  const worker own(all.loop, all.over_tcp);
  const auto listening = tcp_socket::listen("127.0.0.1", 0, false);
  task_group client;
  std::optional<tcp_socket> socket;
  if (input.ConsumeBool()) {
    socket.emplace(co_await tcp_socket::connect(all.doors.at(input.ConsumeBool() ? 0 : 1).local_address()));
  } else {
    client.spawn(as_result(connect(all.loop, all.over_tcp, "127.0.0.1", listening.address().port())));
    co_await until_ready(listening.fd(), EPOLLIN, "the client");
    socket = listening.try_accept();
  }
  const introduction self{host_proof::of(socket->fd()), ip_endpoint::of(socket->local_address())};
  const auto small = [&](unsigned limit) {
    return static_cast<std::uint8_t>(input.ConsumeIntegral<std::uint8_t>() % limit);
  };
  for (int step = 0; step < 10 && input.remaining_bytes() > 0; ++step) {
    const std::array<handshake_message, 5> choices{
        {{request_message{{small(8)}, input.ConsumeBool(), input.ConsumeBool(), self}},
         {offer_message{all_routes.at(small(3)), self, own.address()}},
         {proposal_message{small(4), std::vector<std::uint64_t>(small(3), small(4)), own.address()}},
         {verdict_message{static_cast<verdict_message::type>(small(3)), {}}},
         {refusal_message{small(30), "no"}}}};
    const auto bytes = choices.at(small(choices.size())).serialise();
    std::ignore = co_await as_result(socket->write(bytes));
    for (int turns = small(3) * 100; turns > 0; --turns) co_await yield();
  }
  client.cancel();
  co_await client.join();
}

}  // namespace fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace std::chrono_literals;
  FuzzedDataProvider input(data, size);
  fuzz::world::get().loop.run(coucx::with_timeout(20s, fuzz::COUCX_FUZZ_TARGET(input)));
  return 0;
}
