// Two peers, each on a thread of its own, send, cancel, pause, drop and close at random. Whatever the one was
// told had been delivered, the other must be able to read.

#include <barrier>
#include <list>
#include <semaphore>
#include <thread>

#include "harness.hpp"
#include "site.hpp"

namespace coucx::testing {
namespace {

enum family : std::uint8_t { tags, stream, active, first_channel, second_channel, family_count };
enum class plan : std::uint8_t { read_to_the_end, close, drop };

/// What one side did and saw in one round.
struct record {
  plan intent = plan::read_to_the_end;
  bool is_patient = false;  // Then no deadline aborts the connection, however slow the host is.
  std::array<std::uint64_t, family_count> sent{};
  std::array<std::uint64_t, family_count> received{};
  std::array<std::error_code, family_count> ended_with{};
  std::array<bool, family_count> shut_down{};
  bool has_closed = false;
  // Under shared fate, a peer may still read what an aborted send has handed back.
  std::list<bytes> buffers{};
};

bytes contents(std::uint64_t round, family kind, std::uint64_t number) {
  std::mt19937_64 random((round << 32) + (number * family_count) + kind);
  constexpr std::array<std::size_t, 8> limits{8, 8, 400, 1200, 9 * kib, 62 * kib, 62 * kib, 400 * kib};
  return pattern(1 + (random() % limits.at(random() % limits.size())), random());
}

/// One side of one round.
class player {
 public:
  player(site& here, endpoint peer, std::uint64_t round, std::uint64_t seed, record& notes)
      : here_(here), peer_(std::move(peer)), round_(round), random_(seed), notes_(notes), pool_(here.ucx()) {}

  task<> play() {
    task_group work;
    for (const family kind : {tags, stream, active, first_channel, second_channel}) {
      work.spawn(send_all(kind));
      work.spawn(receive_all(kind));
    }
    if (notes_.intent != plan::read_to_the_end) {
      co_await sleep_for(1us * (random_() % 8000));
      if (notes_.intent == plan::drop) co_return;
      notes_.has_closed = static_cast<bool>(co_await as_result(peer_.close(notes_.is_patient ? 60s : 2s)));
    }
    co_await work.join();
  }

 private:
  duration patience() {
    return random_() % 4 == 0 && !notes_.is_patient ? duration(1us * (random_() % 1000)) : duration(60s);
  }

  task<> pause() {
    if (random_() % 150 == 0) std::this_thread::sleep_for(1us * (random_() % 6000));
    if (random_() % 4 == 0) co_await sleep_for(1us * (random_() % 500));
  }

  task<> send(family kind, const bytes& data) {
    if (kind == tags) co_await peer_.tag_send(data, round_);
    if (kind == stream) co_await peer_.stream_send(data);
    if (kind == active) co_await peer_.am_send(1, {}, data);
    if (kind == first_channel) co_await channels_[0].send(data);
    if (kind != second_channel) co_return;
    if (here_.ucx().options().shared_fate) co_return co_await channels_[1].send(data);
    auto pooled = co_await pool_.acquire(data.size());
    std::ranges::copy(data, pooled.data());
    co_await channels_[1].send(std::move(pooled));
  }

  task<> send_all(family kind) {
    for (const std::uint64_t count = random_() % 60; notes_.sent.at(kind) < count;) {
      co_await pause();
      const auto place =
          notes_.buffers.insert(notes_.buffers.end(), contents(round_, kind, notes_.sent.at(kind)));
      const std::error_code code = co_await error_of(with_timeout(patience(), send(kind, *place)));
      if (!here_.ucx().options().shared_fate || !code) notes_.buffers.erase(place);
      if (!code) ++notes_.sent.at(kind);
      if (code && code != errc::timed_out) co_return;
    }
    if (kind < first_channel || random_() % 2 == 0) co_return;
    notes_.shut_down.at(kind) = true;
    co_await error_of(channels_.at(kind - first_channel).shutdown());
  }

  task<bytes> receive_tag(std::size_t size) {
    if (random_() % 2 == 0) co_return (co_await here_.tag_recv_message(peer_, round_)).data;
    bytes room(size + 1);
    const tag_info found = co_await here_.tag_recv(peer_, room, round_);
    room.resize(found.size);
    co_return room;
  }

  task<bytes> receive(family kind, std::size_t size) {
    if (kind == tags && here_.shared() != nullptr) {
      // A worker's receives know nothing of one peer's end, and under shared fate the worker may stop at it.
      auto raced = co_await as_result(when_any(receive_tag(size), peer_.closed()));
      if (raced && std::get<0>(*raced)) co_return std::move(*std::get<0>(*raced));
      if (!peer_.error()) throw error(raced.error(), "tags");
      const auto left = detail::caught([this] { return here_.shared()->try_tag_probe(round_); });
      if (peer_.error() != errc::closed || !left || !*left) throw error(peer_.error(), "tags");
    }
    if (kind == tags) co_return co_await receive_tag(size);
    bytes room(size);
    if (kind == stream) co_await peer_.stream_recv_exactly(room);
    if (kind == active) {
      const auto got = co_await peer_.am_recv(1);
      room.assign(got.payload().begin(), got.payload().end());
    } else if (kind >= first_channel) {
      const auto got = co_await channels_.at(kind - first_channel).recv();
      room.assign(got.begin(), got.end());
    }
    co_return room;
  }

  task<> receive_all(family kind) {
    for (;;) {
      co_await pause();
      const bytes wanted = contents(round_, kind, notes_.received.at(kind));
      const auto got = co_await with_timeout(patience(), as_result(receive(kind, wanted.size())));
      if (got.error() == errc::timed_out) continue;
      notes_.ended_with.at(kind) = got.error();
      if (!got) co_return;
      EXPECT_TRUE(same(*got, wanted))
          << "round " << round_ << ", family " << +kind << ", message " << notes_.received.at(kind);
      ++notes_.received.at(kind);
    }
  }

  site& here_;
  endpoint peer_;
  std::uint64_t round_;
  std::mt19937_64 random_;
  record& notes_;
  buffer_pool pool_;
  std::array<channel, 2> channels_{channel(peer_, 0), channel(peer_, 1)};
};

/// Tells whether the round showed a close that succeeded.
bool judge(const record& sender, const record& reader) {
  const bool is_promised = sender.has_closed && reader.intent == plan::read_to_the_end;
  for (std::size_t kind = 0; kind < family_count; ++kind) {
    const std::error_code end = reader.ended_with.at(kind);
    SCOPED_TRACE("family " + std::to_string(kind) + " ended with " + end.message());
    if (is_promised) EXPECT_EQ(end, errc::closed);
    if (end != errc::closed || reader.intent == plan::close) continue;
    EXPECT_TRUE(sender.intent == plan::close || sender.shut_down.at(kind))
        << "only a shutdown or a close is a clean end";
    EXPECT_EQ(reader.received.at(kind), sender.sent.at(kind));
  }
  return is_promised;
}

task<> report_hang(event_loop& loop, way how, std::uint64_t round) {
  co_await sleep_for(rdma_port().empty() ? 10s : 60s);
  ADD_FAILURE() << "way " << static_cast<int>(how) << ", round " << round << " hangs in "
                << ::testing::PrintToString(loop.waits());
}

struct two_peers : ::testing::TestWithParam<std::string> {
  using rounds = std::vector<record>;

  /// Runs the loop until both sides have come to that meeting.
  void meet(event_loop& loop, std::uint64_t meeting) {
    ++arrivals;
    loop.run(eventually([&] { return arrivals >= 2 * (meeting + 1); }));
  }

  /// Under shared fate, aborting a transfer stops a shared worker, so each round has a new one.
  void be_side(way how, bool is_server, rounds& notes) noexcept {
    event_loop loop;
    std::optional<site> here;
    for (std::uint64_t round = 0; round < notes.size(); ++round) {
      if (!here || how == way::shared_fate_and_worker) {
        here.emplace(loop, config_for(GetParam()), how,
                     context_options{.receive_limit = 4 * mib, .cancel_grace = 3ms}, listener_host());
        if (is_server) port = here->listen();
      }
      together.arrive_and_wait();
      auto peer = loop.run(with_timeout(60s, is_server ? here->accept() : here->dial(port)));
      meet(loop, 2 * round);
      auto playing =
          std::make_unique<player>(*here, std::move(peer), first_round + round,
                                   (2 * (first_round + round)) + (is_server ? 1 : 0), notes[round]);
      loop.run(when_any(playing->play(), report_hang(loop, how, round)));
      playing.reset();
      meet(loop, (2 * round) + 1);
    }
  }

  const std::uint64_t first_round = 1000 * static_cast<std::uint64_t>(GTEST_FLAG_GET(random_seed));
  std::barrier<> together{2};
  std::atomic<std::uint64_t> arrivals = 0;
  std::uint16_t port = 0;
};

OVER_EACH_TRANSPORT(two_peers);

TEST_P(two_peers, lose_nothing_silently_on_any_kind_of_worker) {
  std::mt19937_64 random(first_round);
  for (const way how : all_ways) {
    rounds server(GetParam().starts_with('r') ? 8 : 60);
    rounds client(server.size());
    for (std::size_t round = 0; round < server.size(); ++round) {
      auto [first, second] =
          round % 2 == 0 ? std::tie(server[round], client[round]) : std::tie(client[round], server[round]);
      first.intent = random() % 5 == 0 ? plan::drop : plan::close;
      second.intent = random() % 5 == 0 ? plan::close : plan::read_to_the_end;
    }
    server.front() = {.intent = plan::close, .is_patient = true};
    client.front() = {.is_patient = true};
    arrivals = 0;
    std::jthread serving([&] { be_side(how, true, server); });
    be_side(how, false, client);
    serving.join();
    std::size_t promises = 0;
    for (std::size_t round = 0; round < server.size(); ++round) {
      SCOPED_TRACE("way " + std::to_string(static_cast<int>(how)) + ", round " + std::to_string(round));
      promises +=
          (judge(server[round], client[round]) ? 1 : 0) + (judge(client[round], server[round]) ? 1 : 0);
    }
    EXPECT_GT(promises, 0U) << static_cast<int>(how);
  }
}

/// Gives the loop time, and also turns, however busy the host is.
task<> many_turns() {
  for (int turn = 0; turn < 25; ++turn) co_await sleep_for(1ms);
}

// The reader is held up inside the poll that brings both the data and the close, until the sender has gone.
TEST(a_listeners_peer, keeps_its_stream_data_if_it_goes_within_the_same_poll) {
  constexpr unsigned delaying_id = 1;
  std::binary_semaphore all_sent(0);
  event_loop loop;
  site here(loop, config_for("tcp"), way::listener);
  const std::uint16_t port = here.listen();
  std::barrier connected(2);
  const std::jthread sender([&] {
    event_loop own;
    site there(own, config_for("tcp"), way::listener);
    auto peer = own.run(there.dial(port));
    own.run(peer.am_recv(0));
    connected.arrive_and_wait();
    own.run(peer.stream_send("last words"sv));
    const auto follow_the_close = [&]() -> task<> {
      co_await many_turns();
      const ucp_request_param_t param{};
      EXPECT_EQ(ucp_am_send_nbx(peer.native_handle(), delaying_id, nullptr, 0, nullptr, 0, &param), nullptr);
      all_sent.release();
    };
    own.run(when_all(peer.close(), follow_the_close()));
  });
  auto peer = loop.run(here.accept());
  ucp_am_handler_param_t handler{};
  handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB;
  handler.id = delaying_id;
  handler.cb = [](auto...) {
    std::this_thread::sleep_for(200ms);
    return UCS_OK;
  };
  ASSERT_EQ(ucp_worker_set_am_recv_handler(here.shared()->native_handle(), &handler), UCS_OK);
  loop.run(peer.am_send(0, {}, {}));
  loop.run(peer.flush());
  connected.arrive_and_wait();
  all_sent.acquire();
  EXPECT_EQ(loop.run(peer.closed()), errc::closed);
  std::array<char, 10> text{};
  EXPECT_EQ(loop.run(error_of(peer.stream_recv_exactly(text))), std::error_code());
  EXPECT_EQ(as_text(text), "last words");
}

TEST(a_close, that_has_arrived_stands_if_we_abort_while_our_confirmation_waits) {
  std::binary_semaphore has_paused(0);
  std::binary_semaphore may_go_on(0);
  event_loop loop;
  site here(loop, config_for("shm"), way::by_address);
  const std::uint16_t port = here.listen();
  std::barrier connected(2);
  const std::jthread closer([&] {
    event_loop own;
    site there(own, config_for("shm"), way::by_address);
    auto peer = own.run(there.dial(port));
    connected.arrive_and_wait();
    own.run(peer.tag_send("last words"sv, 1));
    const auto pause = [&]() -> task<> {
      co_await many_turns();
      has_paused.release();
      may_go_on.acquire();
    };
    own.run(when_any(error_of(peer.close()), pause()));
  });
  auto peer = loop.run(here.accept());
  connected.arrive_and_wait();
  has_paused.acquire();
  // This fills the closer's queue without our loop polling.
  const ucp_request_param_t param{};
  for (int i = 0; i < 200; ++i)
    detail::forget_request(ucp_tag_send_nbx(peer.native_handle(), "x", 1, 2, &param));
  loop.run(many_turns());
  EXPECT_FALSE(peer.error()) << "the confirmation waits for room";
  peer.abort();
  may_go_on.release();
  EXPECT_EQ(peer.error(), errc::closed);
  EXPECT_EQ(loop.run(error_of(peer.tag_recv_message(1))), std::error_code());
}

}  // namespace
}  // namespace coucx::testing
