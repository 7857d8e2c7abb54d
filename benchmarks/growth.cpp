// Whether cost is linear: the time for each waiter, timer, region or peer, when there are -n of them and when
// there are a tenth as many. Both ends are in this process.
//
//   bench_growth -n 100000 --peers 4000

#include <coucx/coucx.hpp>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

#include "../tests/support/process.hpp"
#include "harness.hpp"

namespace {

using namespace coucx;
using namespace std::chrono_literals;

class workloads {
 public:
  workloads() {
    server_.handle(0, [this](const message&) -> task<> {
      ++handlers_;
      co_await never_.wait();
    });
  }

  task<> connect_anew() { std::tie(a_, b_) = co_await connected(); }

  task<> tag_receives(std::size_t count) {
    return give_up_on(count, [this](std::size_t i) { return a_.tag_recv(bytes_of(word_), i); });
  }
  task<> masked_tag_receives(std::size_t count) {
    return give_up_on(count,
                      [this](std::size_t i) { return a_.tag_recv(bytes_of(word_), i << 8, ~tag_t{0xff}); });
  }
  task<> stream_receives(std::size_t count) {
    return give_up_on(count, [this](std::size_t) { return a_.stream_recv(bytes_of(word_)); });
  }
  task<> active_message_receives(std::size_t count) {
    return give_up_on(count, [this](std::size_t) { return a_.am_recv(1); });
  }
  task<> channel_receives(std::size_t count) {
    channel pipe(a_);
    co_await give_up_on(count, [&](std::size_t) { return pipe.recv(); });
  }
  /// Most of them wait for credit.
  task<> sends(std::size_t count) {
    static const std::array<std::byte, 4096> payload{};
    return give_up_on(count, [this](std::size_t) { return a_.am_send(1, {}, payload); });
  }
  task<> timers(std::size_t count) {
    return give_up_on(count, [this](std::size_t) { return sleep_for(1h + (1us * random_())); });
  }

  /// Each has a handler that is running.
  task<> calls(std::size_t count) {
    rpc_client client(a_);
    task_group serving;
    serving.spawn(server_.serve(b_));
    handlers_ = 0;
    co_await give_up_on(count, [&](std::size_t) { return client.call(0, word_); }, count);
    client = {};
    co_await serving.join();
  }

  /// They arrive in the opposite order.
  task<> matched_tags(std::size_t count) {
    task_group all;
    for (std::size_t i = 0; i < count; ++i) all.spawn(a_.tag_recv(bytes_of(word_), i));
    for (std::size_t i = count; i-- > 0;) co_await b_.tag_send(bytes_of(i), i);
    co_await all.join();
  }

  /// Each is registered, described, imported, read and released.
  task<> regions(std::size_t count) {
    std::vector<std::uint64_t> words(count);
    std::vector<local_memory> owned;
    std::vector<remote_memory> imported;
    imported.reserve(words.size());
    for (std::uint64_t& each : words)
      imported.emplace_back(a_, owned.emplace_back(ucx_, bytes_of(each)).descriptor());
    task_group all;
    for (const remote_memory& each : imported) all.spawn(a_.get(bytes_of(word_), each));
    co_await all.join();
    for (std::size_t i = 0; i < count / 100; ++i) co_await a_.flush();
  }

  /// Each is longer than a segment, so that most of them wait for credit.
  task<> long_gets(std::size_t count) {
    std::vector<std::byte> bytes(61 << 10);
    const local_memory owned(ucx_, bytes);
    const remote_memory imported(a_, owned.descriptor());
    task_group all;
    for (std::size_t i = 0; i < count; ++i) all.spawn(a_.get(bytes, imported));
    co_await all.join();
  }

  /// Each connects, sends a message and is dropped.
  task<> peers(std::size_t count) {
    std::vector<std::tuple<endpoint, endpoint>> all;
    while (all.size() < count) all.push_back(co_await connected());
    for (auto& [a, b] : all) co_await when_all(a.am_send(1, {}, {}), b.am_recv(1));
    for (auto& [a, b] : all) {
      a = {};
      co_await b.closed();
    }
  }

  event_loop loop;

 private:
  auto connected() -> task<std::tuple<endpoint, endpoint>> {
    co_return co_await when_all(connect(loop, ucx_, "127.0.0.1", door_.port()), door_.accept());
  }

  /// Starts them all, and then cancels them in a random order.
  template <class Make>
  task<> give_up_on(std::size_t count, Make make, std::size_t handlers = 0) {
    std::vector<task_group> each(count);
    std::vector<task_group*> order;
    for (task_group& group : each) {
      group.spawn(make(order.size()));
      order.push_back(&group);
      co_await checkpoint();
    }
    while (handlers_ < handlers) co_await yield();
    std::ranges::shuffle(order, random_);
    for (task_group* group : order) {
      group->cancel();
      co_await checkpoint();
    }
    for (task_group& group : each) co_await group.join();
  }

  context ucx_;
  acceptor door_{loop, ucx_, "127.0.0.1", 0};
  endpoint a_;
  endpoint b_;
  event never_;
  rpc_server server_{{.max_concurrent = SIZE_MAX}};
  std::minstd_rand random_;
  std::uint64_t word_ = 0;
  std::size_t handlers_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  ::setenv("UCX_NET_DEVICES", "lo", 0);
  coucx::testing::raise_descriptor_limit();
  const auto chosen = harness::parse(argc, argv);
  harness::pin(chosen.cores.at(0));
  workloads all;
  nlohmann::ordered_json costs;
  for (const auto& [name, work] :
       std::initializer_list<std::pair<std::string, task<> (workloads::*)(std::size_t)>>{
           {"tag receives", &workloads::tag_receives},
           {"masked tag receives", &workloads::masked_tag_receives},
           {"matched tags", &workloads::matched_tags},
           {"stream receives", &workloads::stream_receives},
           {"active-message receives", &workloads::active_message_receives},
           {"channel receives", &workloads::channel_receives},
           {"sends", &workloads::sends},
           {"calls", &workloads::calls},
           {"long gets", &workloads::long_gets},
           {"timers", &workloads::timers},
           {"regions", &workloads::regions},
           {"peers", &workloads::peers}}) {
    if (chosen.test != harness::settings().test && chosen.test != name) continue;
    const std::size_t most = work == &workloads::peers ? chosen.peers : chosen.iterations;
    for (const std::size_t count : {most / 10, most}) {
      all.loop.run(all.connect_anew());
      const auto start = clock::now();
      all.loop.run((all.*work)(count));
      const std::chrono::duration<double, std::micro> taken = clock::now() - start;
      costs[name].push_back({{"count", count}, {"us_each", taken.count() / static_cast<double>(count)}});
    }
  }
  std::cout << costs.dump() << '\n';
}
