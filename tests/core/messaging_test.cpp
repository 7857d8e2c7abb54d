#include <map>

#include "harness.hpp"

namespace coucx::testing {
namespace {

using tags = transport_test;
using streams = transport_test;
using active_messages = transport_test;

// On both sides of each protocol's threshold.
constexpr std::array<std::size_t, 12> sizes{
    0, 1, 7, 400, 401, 600, 8191, 8300, (60 * kib) - 1, 60 * kib, mib + 3, 8 * mib};

std::array<const_buffer, 4> split(const bytes& whole) {
  const const_buffer all(whole);
  const std::size_t third = whole.size() / 3;
  return {all.slice(0, third), {}, all.slice(third, third), all.slice(2 * third, whole.size() - (2 * third))};
}

std::array<mutable_buffer, 2> halves(bytes& whole) {
  return {std::span(whole).first(whole.size() / 2), std::span(whole).subspan(whole.size() / 2)};
}

TRANSPORT_TEST(tags, every_size_arrives_whole_in_pieces_and_unannounced) {
  auto [a, b] = co_await connected();
  for (const std::size_t size : sizes) {
    const bytes sent = pattern(size, size);
    bytes got(size);
    const auto [none, info] =
        co_await when_all(a.tag_send(sent, all_tag_bits), b.tag_recv(got, all_tag_bits));
    EXPECT_EQ(info.size, size);
    EXPECT_TRUE(same(got, sent)) << size;

    got.assign(size, {});
    const auto pieces = split(sent);
    const auto rooms = halves(got);
    co_await when_all(a.tag_send(pieces, 2), b.tag_recv(rooms, 2));
    EXPECT_TRUE(same(got, sent)) << size;

    const auto [nothing, message] = co_await when_all(a.tag_send(sent, 3), b.tag_recv_message(0, 0));
    EXPECT_TRUE(same(message.data, sent)) << size;
    EXPECT_EQ(message.tag, 3U);
  }
  EXPECT_EQ(a.counters().messages_sent, 3 * sizes.size());
  EXPECT_EQ(b.counters().bytes_received, a.counters().bytes_sent);
}

// A receive that polls in the loop's place also takes in what others are about to ask for.
TRANSPORT_TEST(tags, receives_find_what_an_earlier_poll_has_brought) {
  auto [a, b] = co_await connected();
  channel from(a);
  channel to(b);
  std::mt19937 random(6);
  std::array kinds{0, 1, 2, 3};
  for (std::uint64_t round = 0; round < 300; ++round) {
    std::ranges::shuffle(kinds, random);
    for (const int kind : kinds) {
      if (kind == 0) co_await a.tag_send(bytes_of(round), 1);
      if (kind == 1) co_await a.stream_send(bytes_of(round));
      if (kind == 2) co_await a.am_send(1, {}, bytes_of(round));
      if (kind == 3) co_await from.send(bytes_of(round));
    }
    std::ranges::shuffle(kinds, random);
    for (const int kind : kinds) {
      std::uint64_t got = ~round;
      if (kind == 0) co_await b.tag_recv(bytes_of(got), 1);
      if (kind == 1) co_await b.stream_recv_exactly(bytes_of(got));
      if (kind == 2) got = value_from<std::uint64_t>((co_await b.am_recv(1)).payload());
      if (kind == 3) got = (co_await to.recv()).as<std::uint64_t>();
      EXPECT_EQ(got, round) << kind;
    }
  }
}

TRANSPORT_TEST(streams, data_that_arrives_together_with_the_close_is_read_first) {
  for (int round = 0; round < 10; ++round) {
    auto [a, b] = co_await connected();
    co_await when_all(a.stream_send(bytes_of(round)), b.stream_recv_exactly(bytes_of(round)));
    for (int i = 0; i < 30 + round; ++i) co_await a.stream_send(bytes_of(i));
    task_group closing;
    closing.spawn(a.close());
    for (int i = 0, got = -1; i < 30 + round; ++i) {
      co_await b.stream_recv_exactly(bytes_of(got));
      EXPECT_EQ(got, i);
    }
    EXPECT_FAILS(errc::closed, b.stream_recv(bytes_of(round)));
    co_await closing.join();
  }
}

TRANSPORT_TEST(tags, short_and_long_messages_before_and_after_the_receive) {
  auto [a, b] = co_await connected();
  for (const bool arrives_first : {false, true}) {
    for (const std::size_t size : {std::size_t{10}, std::size_t{100}, 20 * kib, mib}) {
      const bytes sent = pattern(size);
      bytes room(size == 10 ? 100 : 10);
      task_group sender;
      if (arrives_first) {
        sender.spawn(a.tag_send(sent, 0x1205));
        co_await b.tag_probe(0x1205);
      } else {
        loop.post([&, from = &a] { sender.spawn(from->tag_send(sent, 0x1205)); });
      }
      const auto got = co_await as_result(b.tag_recv(room, 0x05, 0xff));
      co_await sender.join();
      EXPECT_EQ(got.error(), size == 10 ? std::error_code() : errc::truncated);
      EXPECT_TRUE(!got || (got->size == 10 && got->tag == 0x1205));
    }
  }
  co_await when_all(a.close(), b.close());
}

TRANSPORT_TEST(tags, a_synchronous_send_waits_for_the_receive) {
  auto [a, b] = co_await connected();
  task_group sender;
  EXPECT_FALSE(b.try_tag_probe(1));
  sender.spawn(a.tag_send_sync("hi"sv, 1));
  const auto found = co_await b.tag_probe(1);
  co_await sleep_for(10ms);
  EXPECT_EQ(found.size, 2U);
  EXPECT_FALSE(sender.empty());
  EXPECT_EQ(a.counters().pending_operations, 1U);
  co_await b.tag_recv_message(1);
  co_await sender.join();
}

TRANSPORT_TEST(tags, a_synchronous_send_waits_among_many_unread_tags) {
  auto [a, b] = co_await connected();
  const bytes filler(2 * kib);
  task_group sender;
  for (int i = 0; i < 200; ++i) {
    if (i == 100) sender.spawn(a.tag_send_sync(filler, 1));
    co_await a.tag_send(filler, 1);
  }
  co_await when_all(a.am_send(1, {}, {}), b.am_recv(1));
  for (int i = 0; i < 100; ++i) co_await b.tag_recv_message(1);
  co_await sleep_for(20ms);
  EXPECT_FALSE(sender.empty());
  co_await b.tag_recv_message(1);
  co_await sender.join();
}

TRANSPORT_TEST(tags, an_empty_synchronous_send_waits_too) {
  auto [a, b] = co_await connected();
  task_group sender;
  sender.spawn(a.tag_send_sync({}, 1));
  co_await b.tag_probe(1);
  co_await sleep_for(10ms);
  EXPECT_FALSE(sender.empty());
  co_await b.tag_recv(mutable_buffer(), 1);
  co_await sender.join();
}

/// UCP's rule: a message takes the oldest receive that it matches, and a receive the oldest message.
struct tag_model {
  struct entry {
    int number = 0;
    tag_t tag = 0;
    tag_t mask = all_tag_bits;
  };

  void add(entry added, bool is_message) {
    auto& others = is_message ? receives : messages;
    const auto found = std::ranges::find_if(
        others, [&](const entry& each) { return ((each.tag ^ added.tag) & each.mask & added.mask) == 0; });
    if (found == others.end()) {
      (is_message ? messages : receives).push_back(added);
      return;
    }
    message_of[is_message ? found->number : added.number] = is_message ? added.number : found->number;
    others.erase(found);
  }

  std::vector<entry> messages;
  std::vector<entry> receives;
  std::map<int, int> message_of;  // By the receive's number.
};

task<> receive_number(endpoint& peer, tag_model::entry receive, std::map<int, int>& message_of) {
  int number = -1;
  if (receive.number % 50 == 0) {
    const auto got = co_await peer.tag_recv_message(receive.tag, receive.mask);
    number = value_from<int>(got.data);
  } else {
    co_await peer.tag_recv(bytes_of(number), receive.tag, receive.mask);
  }
  message_of[receive.number] = number;
}

TRANSPORT_TEST(tags, random_sends_masked_receives_and_cancellations_match_a_model) {
  auto [a, b] = co_await connected();
  constexpr tag_t top = tag_t{1} << 63;
  constexpr std::array<tag_t, 6> masks{all_tag_bits, all_tag_bits, all_tag_bits, top, 3, 0};
  std::mt19937 random(4);
  tag_model model;
  std::map<int, int> message_of;
  std::map<int, task_group> receivers;
  for (int number = 0; number < (over_rdma() ? 200 : 6000); ++number) {
    const tag_t tag = (random() % 4) | (random() % 2 == 0 ? top : 0);
    // At times receives pile up, and at times messages do, so that matching moves between UCX and us.
    constexpr std::array<unsigned, 6> sends_in_eleven{5, 5, 1, 9, 9, 1};
    if (const auto choice = random() % 11; choice < sends_in_eleven.at(number / 1000)) {
      model.add({number, tag}, true);
      co_await a.tag_send(bytes_of(number), tag);
      co_await when_all(a.am_send(1, {}, {}), b.am_recv(1));  // The tag has arrived before this.
    } else if (choice < 10) {
      const tag_model::entry receive{number, tag, masks.at(random() % masks.size())};
      model.add(receive, false);
      receivers[number].spawn(receive_number(b, receive, message_of));
    } else if (!model.receives.empty()) {
      const auto doomed =
          model.receives.begin() + static_cast<std::ptrdiff_t>(random() % model.receives.size());
      receivers.erase(doomed->number);
      model.receives.erase(doomed);
    }
    co_await yield();
  }
  co_await sleep_for(10ms);
  EXPECT_GT(message_of.size(), 50U);
  EXPECT_EQ(message_of, model.message_of);
}

TRANSPORT_TEST(tags, each_endpoint_gets_only_its_own_peers_message) {
  std::vector<endpoint_pair> pairs;
  for (int i = 0; i < 4; ++i) {
    pairs.push_back(co_await connected());
    co_await pairs.back().a.tag_send(bytes_of(i), 1);
  }
  for (int i = 3; i >= 0; --i) {
    int got = -1;
    co_await pairs.at(static_cast<std::size_t>(i)).b.tag_recv(bytes_of(got), 1);
    EXPECT_EQ(got, i);
  }
}

TRANSPORT_TEST(streams, random_writes_reads_and_timeouts_keep_every_byte) {
  auto [a, b] = co_await connected();
  std::mt19937 random(2);
  const bytes sent = pattern(40 * mib, 5);
  const const_buffer all(sent);
  task_group writers;
  writers.spawn(a.stream_send(all.slice(0, 24 * mib)));  // More than the window.
  for (std::size_t at = 24 * mib; at < sent.size();) {
    const std::size_t count = std::min<std::size_t>(random() % (1U << (random() % 20)), sent.size() - at);
    writers.spawn(a.stream_send(all.slice(at, count)));
    at += count;
  }
  bytes got(sent.size());
  for (std::size_t at = 0; at < got.size();) {
    const auto room = std::span(got).subspan(
        at, std::min<std::size_t>(random() % (1U << (random() % 22)), got.size() - at));
    auto receive = random() % 2 == 0 ? b.stream_recv(room) : b.stream_recv_exactly(room);
    const auto count = co_await with_timeout(1us * (random() % 300), as_result(std::move(receive)));
    EXPECT_TRUE(count || count.error() == errc::timed_out);
    if (count) at += *count;
  }
  co_await writers.join();
  EXPECT_TRUE(same(got, sent));
}

TRANSPORT_TEST(streams, pieces_empty_calls_and_the_end) {
  auto [a, b] = co_await connected();
  co_await a.stream_send({});
  const std::size_t nothing = co_await b.stream_recv({});
  EXPECT_EQ(nothing, 0U);
  for (const std::size_t size : sizes) {
    const bytes sent = pattern(size);
    bytes got(size);
    const auto pieces = split(sent);
    const auto rooms = halves(got);
    co_await when_all(a.stream_send(pieces), b.stream_recv_exactly(rooms));
    EXPECT_TRUE(same(got, sent)) << size;
  }
  co_await a.stream_send("tail"sv);
  co_await a.close();
  std::array<char, 10> text{};
  EXPECT_FAILS(errc::closed, b.stream_recv_exactly(text));
  const std::size_t count = co_await b.stream_recv(text);
  EXPECT_EQ(std::string_view(text.data(), count), "tail");
  EXPECT_FAILS(errc::closed, b.stream_recv(text));
}

TRANSPORT_TEST(tags, a_cancelled_receive_lets_go_of_its_registered_memory) {
  auto [a, b] = co_await connected();
  const std::size_t descriptors = open_descriptors();
  {
    const auto room = local_memory::allocate(ucx, mib);
    EXPECT_FAILS(errc::timed_out, with_timeout(1ms, b.tag_recv(room, 1)));
  }
  EXPECT_EQ(open_descriptors(), descriptors);
}

TRANSPORT_TEST(active_messages, the_longest_header_is_the_same_everywhere_and_keeps_its_place) {
  auto [a, b] = co_await connected();
  EXPECT_EQ(a.max_am_header(), 7680U);
  std::vector<std::pair<bytes, bytes>> sent;
  for (const std::size_t size : sizes) {
    for (const std::size_t header : {7680, 3, 5000})
      sent.emplace_back(pattern(header, size), pattern(size, header));
  }
  task_group sends;
  for (const auto& [header, payload] : sent) sends.spawn(a.am_send(7, header, payload));
  for (const auto& [header, payload] : sent) {
    const auto got = co_await b.am_recv(7);
    EXPECT_TRUE(same(got.header(), header) && same(got.payload(), payload))
        << header.size() << ' ' << payload.size();
  }
  co_await sends.join();
}

TRANSPORT_TEST(active_messages, held_messages_outlive_traffic_and_the_endpoint) {
  std::vector<am_message> held;
  std::size_t longest = 0;
  {
    auto [a, b] = co_await connected();
    longest = a.max_am_header();
    for (const std::size_t size : sizes) {
      const bytes header = pattern(std::min(size, longest), 1);
      const bytes payload = pattern(size, 2);
      const auto pieces = split(payload);
      auto [none, whole] = co_await when_all(a.am_send(max_am_id, header, payload), b.am_recv(max_am_id));
      auto [nothing, joined] = co_await when_all(a.am_send(max_am_id, header, pieces), b.am_recv(max_am_id));
      held.push_back(std::move(whole));
      held.push_back(std::move(joined));
    }
    const bytes noise = pattern(5000, 9);
    for (int i = 0; i < 500; ++i) co_await when_all(a.am_send(1, {}, noise), b.am_recv(1));
    co_await when_all(a.close(), b.close());
  }
  for (std::size_t i = 0; i < held.size(); ++i) {
    const std::size_t size = sizes.at(i / 2);
    EXPECT_TRUE(same(held[i].header(), pattern(std::min(size, longest), 1))) << size;
    EXPECT_TRUE(same(held[i].payload(), pattern(size, 2))) << size;
  }
  EXPECT_FAILS(errc::closed, held[0].reply(0, {}, {}));
}

TRANSPORT_TEST(active_messages, early_ones_wait_in_order_and_can_be_answered) {
  auto [a, b] = co_await connected();
  task_group sender;
  const bytes large = pattern(mib);
  const std::array numbers{0, 1, 2, 3, 4, 5};
  for (const int& i : numbers)
    sender.spawn(a.am_send(9, bytes_of(i), i % 2 == 0 ? const_buffer(large) : const_buffer()));
  co_await sleep_for(10ms);
  for (const int i : numbers) {
    result<am_message> got = make_error_code(errc::timed_out);
    while (got.error() == errc::timed_out) got = co_await with_timeout(0ms, as_result(b.am_recv(9)));
    EXPECT_EQ(value_from<int>(got.value().header()), i);
    EXPECT_TRUE(same(got->payload(), i % 2 == 0 ? const_buffer(large) : const_buffer()));
    co_await got->reply(10, got->header(), {});
    const auto answer = co_await a.am_recv(10);
    EXPECT_EQ(value_from<int>(answer.header()), i);
  }
  co_await sender.join();
}

TRANSPORT_TEST(active_messages, a_payload_is_fetched_into_the_callers_buffer) {
  const context strict(config_for(GetParam()), {.max_message_size = 100 * kib});
  auto [a, b] = co_await connected(ucx, strict);
  for (const std::size_t size : {std::size_t{100}, mib, mib + 1}) {
    const bytes sent = pattern(size);
    task_group sender;
    sender.spawn(a.am_send(1, {}, sent));
    if (size >= mib) EXPECT_FAILS(errc::message_too_large, b.am_recv(1));
    auto message = co_await b.am_recv_header(1);
    EXPECT_EQ(message.has_payload(), size < mib);
    bytes got(size);
    const auto rooms = halves(got);
    EXPECT_FAILS(errc::truncated, message.fetch(rooms[0]));
    auto fetching = size == mib ? message.fetch(got) : message.fetch(rooms);
    co_await fetching;
    EXPECT_TRUE(same(got, sent));
    co_await sender.join();
  }
  const bytes unwanted = pattern(mib);
  task_group sender;
  sender.spawn(a.am_send(1, {}, unwanted));
  co_await b.am_recv_header(1);
  co_await sender.join();
}

TRANSPORT_TEST(active_messages, bad_ids_and_headers_are_refused) {
  auto [a, b] = co_await connected();
  const bytes header(a.max_am_header() + 1);
  EXPECT_FAILS(errc::header_too_large, a.am_send(0, header, {}));
  EXPECT_FAILS(errc::invalid_argument, a.am_send(max_am_id + 1, {}, {}));
  EXPECT_FAILS(errc::invalid_argument, b.am_recv(max_am_id + 1));
  co_await when_all(a.am_send(0, {}, {}), b.am_recv(0));
}

TRANSPORT_TEST(tags, huge_messages_of_every_family_cross_and_keep_their_order) {
  auto [a, b] = co_await connected();
  channel out(a);
  channel in(b);
  buffer_pool pool(ucx);
  const bytes first = pattern(detail::paced_above + 1, 1);
  const bytes second = pattern(detail::paced_above + 1, 2);
  const std::array<const_buffer, 3> pieces{std::span(second).first(5), {}, std::span(second).subspan(5)};
  auto pooled = co_await pool.acquire(first.size());
  std::ranges::copy(first, pooled.data());
  task_group sending;
  sending.spawn(a.tag_send(first, 1));
  sending.spawn(a.am_send(1, {}, pieces));
  sending.spawn(a.tag_send("short"sv, 1));
  sending.spawn(a.tag_send(pieces, 1));
  sending.spawn(a.tag_send_sync(first, 2));
  sending.spawn(a.am_send(1, {}, first));
  sending.spawn(out.send(pieces));
  sending.spawn(out.send(std::move(pooled)));

  bytes room(first.size());
  EXPECT_FAILS(errc::truncated, b.tag_recv(std::span(room).first(100), 2));
  for (const const_buffer& wanted : {const_buffer(first), const_buffer("short"sv), const_buffer(second)}) {
    const tag_info got = co_await b.tag_recv(room, 1);
    EXPECT_TRUE(same(std::span(room).first(got.size), wanted));
  }
  auto announced = co_await b.am_recv_header(1);
  co_await announced.fetch(room);
  EXPECT_TRUE(same(room, second));
  const auto [active, piped, lent] = co_await when_all(b.am_recv(1), in.recv(), in.recv());
  EXPECT_TRUE(same(active.payload(), first) && same(piped, second) && same(lent, first));
  co_await sending.join();
  co_await when_all(a.close(), b.close());
}

TRANSPORT_TEST(tags, a_huge_receive_that_is_cancelled_halfway_leaves_the_message_for_the_next) {
  if (over_rdma()) co_return;  // A card finishes it by itself.
  auto [a, b] = co_await connected();
  const bytes sent = pattern(40 * mib);
  bytes room(sent.size());
  task_group sending;
  sending.spawn(a.tag_send(sent, 1));
  task_group receiving;
  receiving.spawn(b.tag_recv(room, 1), [](tag_info) { ADD_FAILURE() << "the loop got no turn meanwhile"; });
  while (room[5] == std::byte() && room[6] == std::byte()) co_await yield();
  receiving.cancel();
  co_await receiving.join();
  const auto whole = co_await b.tag_recv_message(1);
  EXPECT_TRUE(same(whole.data, sent));
  EXPECT_EQ(room.back(), std::byte());
  co_await sending.join();
}

TRANSPORT_TEST(streams, a_long_receive_that_gives_up_puts_everything_back_before_the_next_reads) {
  auto [a, b] = co_await connected();
  const bytes sent = pattern(3 * mib);
  bytes first(sent.size() + 1);
  bytes second(sent.size());
  const std::array<mutable_buffer, 2> pieces{std::span(first).first(7), std::span(first).subspan(7)};
  const auto [failure, count, none] =
      co_await when_all(error_of(with_timeout(200ms, b.stream_recv_exactly(pieces))),
                        b.stream_recv_exactly(second), a.stream_send(sent));
  EXPECT_EQ(failure, errc::timed_out);
  EXPECT_TRUE(same(second, sent));
}

TRANSPORT_TEST(tags, registered_and_pooled_memory_work_in_every_family) {
  auto [a, b] = co_await connected();
  buffer_pool pool(ucx);
  for (const std::size_t size : {std::size_t{50}, 20 * kib, mib}) {
    bytes sent = pattern(size);
    const local_memory source(ucx, sent, access::none);
    const auto target = local_memory::allocate(ucx, size, access::none);
    co_await when_all(a.tag_send(source, 1), b.tag_recv(target, 1));
    EXPECT_TRUE(same(target, sent));
    const auto filled = [&] {
      auto buffer = pool.try_acquire(size).value();
      std::ranges::copy(sent, buffer.data());
      return buffer;
    };
    auto room = co_await pool.acquire(size);
    auto by_tag = a.tag_send(filled(), 1);
    auto by_stream = a.stream_send(filled());
    auto by_am = a.am_send(1, {}, filled());
    EXPECT_EQ(pool.stats().used_buffers, 4U);
    const auto got = co_await when_all(std::move(by_tag), std::move(by_stream), std::move(by_am),
                                       b.tag_recv_message(1), b.stream_recv_exactly(room), b.am_recv(1));
    EXPECT_TRUE(same(std::get<3>(got).data, sent) && same(room, sent) &&
                same(std::get<5>(got).payload(), sent));
  }
  pool.check_leaks();
}

}  // namespace
}  // namespace coucx::testing
