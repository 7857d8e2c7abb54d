// How long each kind of large operation holds the loop: the longest gap between timer ticks on either side.
//
//   bench_stalls -s 268435456 [--via shared] [-t NAME]

#include <iostream>
#include <nlohmann/json.hpp>

#include "../tests/support/tick_watch.hpp"
#include "connected.hpp"

namespace {

using namespace coucx;
using namespace std::chrono_literals;

/// The client does each operation, and the server its counterpart.
class workloads {
 public:
  workloads(harness::connector& sides, std::size_t size)
      : sides_(sides),
        peer_(sides.next()),
        pipe_(peer_),
        heap_(size),
        registered_(sides.ucx, heap_),
        allocated_(local_memory::allocate(sides.ucx, size)) {
    std::memset(allocated_.data(), 1, size);
  }

  task<> tag() {
    if (sides_.client) co_return co_await peer_.tag_send(heap_, 1);
    if (sides_.shared) co_await sides_.shared->tag_recv(heap_, 1);
    if (!sides_.shared) co_await peer_.tag_recv(heap_, 1);
  }

  task<> tag_in_pieces() {
    const std::size_t half = heap_.size() / 2;
    const std::array<mutable_buffer, 2> halves{std::span(heap_).first(half), std::span(heap_).subspan(half)};
    const std::array<const_buffer, 2> to_send{halves[0], halves[1]};
    if (sides_.client) co_return co_await peer_.tag_send(to_send, 1);
    auto receive = sides_.shared ? sides_.shared->tag_recv(halves, 1) : peer_.tag_recv(halves, 1);
    co_await receive;
  }

  task<> tag_of_unknown_size() {
    if (sides_.client) co_return co_await peer_.tag_send(heap_, 1);
    auto receive = sides_.shared ? sides_.shared->tag_recv_message(1) : peer_.tag_recv_message(1);
    kept_ = co_await receive;
  }

  /// The reader starts late, so that a whole window is queued.
  task<> stream() {
    if (sides_.client) co_return co_await peer_.stream_send(heap_);
    co_await sleep_for(50ms);
    co_await peer_.stream_recv_exactly(heap_);
  }

  task<> stream_in_pieces() {
    if (sides_.client) co_return co_await peer_.stream_send(heap_);
    const std::array<mutable_buffer, 2> pieces{std::span(heap_).first(1), std::span(heap_).subspan(1)};
    co_await peer_.stream_recv_exactly(pieces);
  }

  /// It gives up when it lacks only the last byte, and then reads the rest.
  task<> stream_timed_out() {
    const auto most = std::span(heap_).subspan(1);
    if (sides_.client) co_return co_await peer_.stream_send(most);
    [[maybe_unused]] const auto late =
        co_await with_timeout(300ms, as_result(peer_.stream_recv_exactly(heap_)));
    co_await peer_.stream_recv_exactly(most);
  }

  task<> active_message() {
    if (sides_.client) co_return co_await peer_.am_send(1, {}, heap_);
    auto got = co_await peer_.am_recv(1);
    co_await got.fetch(heap_);
  }

  task<> channel_from_the_heap() { return through_channel(heap_); }
  task<> channel_from_allocated_memory() { return through_channel(allocated_); }
  task<> put_and_get_on_the_heap() { return access(registered_); }
  task<> put_and_get_on_allocated_memory() { return access(allocated_); }

  /// The server does not poll meanwhile.
  task<> dropping_endpoints() {
    while (sides_.client && !others.empty()) {
      others.pop_back();
      co_await yield();
    }
  }

  /// Keeps the loop running until the other side is done too.
  task<> meet() { co_await when_all(peer_.am_send(0, {}, {}), peer_.am_recv(0)); }

  void forget() { kept_ = {}; }

  std::vector<endpoint> others;

 private:
  task<> through_channel(const_buffer bytes) {
    if (sides_.client) co_return co_await pipe_.send(bytes);
    co_await pipe_.recv();
  }

  task<> access(const local_memory& memory) {
    const auto ours = memory.descriptor().serialise();
    const auto traded = co_await when_all(pipe_.send(ours), pipe_.recv());
    if (!sides_.client) co_return;
    const remote_memory remote(peer_, memory_descriptor::parse(std::get<1>(traded)));
    co_await peer_.put(heap_, remote);
    co_await peer_.get(heap_, remote);
  }

  harness::connector& sides_;
  endpoint peer_;
  channel pipe_;
  std::vector<std::byte> heap_;
  local_memory registered_;
  local_memory allocated_;
  tag_message kept_;
};

task<> then_meet(workloads& all, task<> work) {
  co_await work;
  co_await all.meet();
}

}  // namespace

int main(int argc, char** argv) {
  const auto chosen = harness::parse(argc, argv);
  const harness::side pair(chosen);
  harness::connector sides(pair, chosen.via == "shared");
  workloads all(sides, chosen.size);
  nlohmann::ordered_json gaps;
  for (const auto& [name, work] : std::initializer_list<std::pair<std::string, task<> (workloads::*)()>>{
           {"tag", &workloads::tag},
           {"tag in pieces", &workloads::tag_in_pieces},
           {"tag of unknown size", &workloads::tag_of_unknown_size},
           {"stream", &workloads::stream},
           {"stream in pieces", &workloads::stream_in_pieces},
           {"stream, timed out", &workloads::stream_timed_out},
           {"active message", &workloads::active_message},
           {"channel, from the heap", &workloads::channel_from_the_heap},
           {"channel, from allocated memory", &workloads::channel_from_allocated_memory},
           {"put and get, heap", &workloads::put_and_get_on_the_heap},
           {"put and get, allocated memory", &workloads::put_and_get_on_allocated_memory},
           {"dropping endpoints", &workloads::dropping_endpoints}}) {
    if (chosen.test != harness::settings().test && chosen.test != name) continue;
    // The median of the runs' longest gaps, since the machine itself pauses now and then.
    std::array<double, 5> longest{};
    for (double& each : longest) {
      all.others.clear();
      while (work == &workloads::dropping_endpoints && all.others.size() < 20)
        all.others.push_back(sides.next());
      coucx::testing::tick_watch watch;
      sides.loop.run(all.meet());
      if (work == &workloads::dropping_endpoints && !pair.client()) ::usleep(100'000);
      sides.loop.run(when_any(watch.run(), then_meet(all, (all.*work)())));
      all.forget();
      const double ours = watch.longest.count();
      each = std::max(ours, value_from<double>(pair.exchange(std::as_bytes(std::span(&ours, 1)))));
    }
    std::ranges::sort(longest);
    gaps[name] = longest.at(longest.size() / 2);
  }
  if (pair.client()) std::cout << gaps.dump() << '\n';
}
