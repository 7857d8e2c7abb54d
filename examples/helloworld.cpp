// Walks through every family of operations between two processes.
//
//   helloworld             both sides, on loopback
//   helloworld PORT        a server, until SIGINT
//   helloworld HOST PORT   a client

#include <CLI/CLI.hpp>
#include <array>
#include <coucx/coucx.hpp>
#include <iostream>
#include <string>

#include "local_pair.hpp"

namespace {

using namespace std::chrono_literals;
using namespace std::string_view_literals;

constexpr coucx::tag_t greeting = 1;
constexpr coucx::tag_t region = 2;
constexpr coucx::tag_t written = 3;
constexpr coucx::am_id question = 7;
constexpr std::size_t counter_offset = 64;

template <class T>
void expect(std::string_view what, const T& got, const T& wanted) {
  if (got != wanted) throw std::runtime_error(std::string(what) + " gave a wrong value");
}

template <class T>
void show(std::string_view what, const T& got, const T& wanted) {
  expect(what, got, wanted);
  std::cout << "  " << what << ": " << got << '\n';
}

coucx::task<> answer(coucx::context& ucx, coucx::endpoint& peer) {
  std::array<char, 64> text{};
  const auto got = co_await peer.tag_recv(text, greeting);
  co_await peer.tag_send(std::span(text).first(got.size), greeting);

  std::array<int, 4> numbers{};
  co_await peer.stream_recv_exactly(numbers);
  const int sum = numbers[0] + numbers[1] + numbers[2] + numbers[3];
  co_await peer.stream_send(coucx::bytes_of(sum));

  const auto asked = co_await peer.am_recv(question);
  co_await asked.reply(question, asked.header(), "forty-two"sv);

  // From here on the client reads and writes our memory by itself.
  const auto memory = coucx::local_memory::allocate(ucx, 4096);
  const auto descriptor = memory.descriptor().serialise();
  co_await peer.tag_send(descriptor, region);
  co_await peer.tag_recv(text, written);
  expect("put", coucx::as_text(memory.bytes().first(13)), "written there"sv);

  const std::error_code reason = co_await peer.closed();
  if (reason != coucx::errc::closed) throw coucx::error(reason, "serving " + peer.peer_name());
}

coucx::task<> ask(coucx::event_loop& loop, coucx::context& ucx, std::string host, std::uint16_t port) {
  auto peer = co_await coucx::connect(loop, ucx, host, port);
  std::cout << "connected to " << peer.peer_name() << " over " << peer.transports().front() << " (UCX "
            << coucx::ucx_version() << ")\n";

  std::array<char, 64> text{};
  co_await peer.tag_send("hello, world"sv, greeting);
  const auto got = co_await peer.tag_recv(text, greeting);
  show("tag", std::string_view(text.data(), got.size), "hello, world"sv);

  const std::array numbers{1, 2, 3, 4};
  int sum = 0;
  co_await peer.stream_send(numbers);
  co_await peer.stream_recv_exactly(coucx::bytes_of(sum));
  show("stream", sum, 10);

  co_await peer.am_send(question, "a header"sv, "six times seven?"sv);
  const auto reply = co_await peer.am_recv(question);
  expect("active message header", coucx::as_text(reply.header()), "a header"sv);
  show("active message", coucx::as_text(reply.payload()), "forty-two"sv);

  const auto described = co_await peer.tag_recv_message(region);
  const coucx::remote_memory theirs(peer, coucx::memory_descriptor::parse(described.data));
  co_await peer.put_notify("written there"sv, theirs, 0, written);
  co_await peer.get(std::span(text).first(13), theirs);
  show("put and get", std::string_view(text.data(), 13), "written there"sv);

  co_await peer.atomic_add(theirs, counter_offset, 40);
  const int before = co_await peer.atomic_fetch_add(theirs, counter_offset, 2);
  show("atomic fetch-add", before, 40);
  const int after = co_await peer.atomic_compare_swap(theirs, counter_offset, 42, 0);
  show("atomic compare-swap", after, 42);

  co_await peer.close();
  std::cout << "all values are right\n";
}

// One client's failure is reported, and goes no further.
coucx::task<> serve(coucx::context& ucx, coucx::endpoint peer) {
  try {
    co_await coucx::with_timeout(30s, answer(ucx, peer));
    std::cout << "served " << peer.peer_name() << " over " << peer.transports().front() << '\n';
  } catch (const std::exception& failure) {
    std::cerr << "helloworld: " << failure.what() << '\n';
  }
  // Shielded, so that clients see an orderly close even when the server is shutting down.
  [[maybe_unused]] const auto closed = co_await coucx::as_result(coucx::shielded(peer.close(1s)));
}

coucx::task<> accept_clients(coucx::context& ucx, coucx::acceptor& acceptor, coucx::task_group& clients) {
  for (;;) clients.spawn(serve(ucx, co_await acceptor.accept()));
}

int run_server(const std::string& bind, std::uint16_t port, const examples::announce& listening) {
  coucx::event_loop loop;
  coucx::context ucx;
  coucx::signal_set signals{SIGINT, SIGTERM};
  coucx::acceptor acceptor(loop, ucx, bind, port);
  std::cout << "listening on " << acceptor.local_address().to_string() << '\n';
  listening(acceptor.port());

  coucx::task_group clients;
  clients.spawn(accept_clients(ucx, acceptor, clients));
  loop.run(coucx::when_any(signals.wait(), clients.join()));
  return 0;
}

int run_client(const std::string& host, std::uint16_t port) {
  coucx::event_loop loop;
  coucx::context ucx;
  loop.run(coucx::with_timeout(30s, ask(loop, ucx, host, port)));
  return 0;
}

int run(int argc, char** argv) {
  CLI::App app("Exchanges tags, streams, active messages, RMA and atomics between two processes.");
  std::vector<std::string> where;
  std::string bind = "127.0.0.1";
  std::uint16_t port = 0;
  app.add_option("where", where, "PORT to serve, HOST PORT to connect, or nothing to do both")
      ->expected(0, 2);
  app.add_option("--bind", bind, "The address that a server listens on")->capture_default_str();
  app.callback([&] {
    if (where.empty()) return;
    const std::string complaint = CLI::Range(0, 65535)(where.back());
    if (!complaint.empty()) throw CLI::ValidationError("PORT", complaint);
    port = static_cast<std::uint16_t>(std::stoi(where.back()));
  });
  CLI11_PARSE(app, argc, argv);

  if (where.size() == 2) return run_client(where[0], port);
  if (where.size() == 1) return run_server(bind, port, [](std::uint16_t) {});
  return examples::run_local_pair(
      "helloworld", [](const auto& listening) { return run_server("127.0.0.1", 0, listening); },
      [](std::uint16_t chosen) { return run_client("127.0.0.1", chosen); }, true);
}

}  // namespace

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  return examples::guarded("helloworld", [&] { return run(argc, argv); });
}
