// A key-value store in memory, over RPC.
//
//   kvstore serve [-p PORT] [--bind ADDRESS]
//   kvstore put KEY [VALUE]     without VALUE, stores standard input
//   kvstore get KEY             writes the value to standard output
//   kvstore erase KEY

#include <CLI/CLI.hpp>
#include <coucx/coucx.hpp>
#include <iostream>
#include <map>
#include <memory>
#include <string>

#include "local_pair.hpp"

namespace {

using namespace std::chrono_literals;

enum method : coucx::method_id { put, get, erase };

constexpr std::size_t max_value = std::size_t{64} << 20;
constexpr std::size_t max_key = 4096;

// A put is the key's length, the key and the value. The other requests are just the key.
using key_length = std::uint32_t;

// A reply shares the value, so a put of the same key cannot free it while it is being sent.
struct value {
  std::shared_ptr<const std::string> bytes;
  operator coucx::const_buffer() const { return *bytes; }
};

class store {
 public:
  explicit store(std::size_t capacity) : room_(capacity) {}

  coucx::task<> insert(coucx::message request) {
    const auto length = request.pop_front<key_length>();
    if (length > max_key || length > request.size()) throw std::runtime_error("the key is too long");
    const auto key = request.text().substr(0, length);
    const auto bytes = request.text().substr(length);
    if (bytes.size() > max_value) throw std::runtime_error("the value is larger than 64 MiB");
    const auto found = values_.find(key);
    const std::size_t room = room_ + (found != values_.end() ? cost(key, *found->second.bytes) : 0);
    if (cost(key, bytes) > room) throw std::runtime_error("the store is full");
    values_.insert_or_assign(std::string(key), value{std::make_shared<const std::string>(bytes)});
    room_ = room - cost(key, bytes);
    co_return;
  }

  coucx::task<value> find(coucx::message key) { co_return existing(key.text())->second; }

  coucx::task<> remove(coucx::message key) {
    const auto found = existing(key.text());
    room_ += cost(found->first, *found->second.bytes);
    values_.erase(found);
    co_return;
  }

 private:
  using table = std::map<std::string, value, std::less<>>;

  static std::size_t cost(std::string_view key, std::string_view bytes) {
    return key.size() + bytes.size() + 200;
  }

  table::iterator existing(std::string_view key) {
    const auto found = values_.find(key);
    if (found == values_.end()) throw std::runtime_error("no such key");
    return found;
  }

  table values_;
  std::size_t room_;
};

// After a signal, calls that have started get a few seconds to finish.
coucx::task<> stop_on_signal(coucx::signal_set& signals, coucx::rpc_server& server) {
  co_await signals.wait();
  server.shutdown();
  co_await coucx::sleep_for(5s);
}

int serve(const std::string& bind, std::uint16_t port, std::size_t capacity) {
  coucx::set_log_sink([](coucx::log_level /*level*/, std::string_view text) { std::cerr << text << '\n'; });
  coucx::event_loop loop;
  const coucx::context ucx({.max_message_size = sizeof(key_length) + max_key + max_value});
  coucx::signal_set signals{SIGINT, SIGTERM};
  coucx::acceptor clients(loop, ucx, bind, port);

  store values(capacity);
  coucx::rpc_server server({.max_concurrent = 16});
  server.handle(put, [&](coucx::message request) { return values.insert(std::move(request)); });
  server.handle(get, [&](coucx::message key) { return values.find(std::move(key)); });
  server.handle(erase, [&](coucx::message key) { return values.remove(std::move(key)); });

  std::cout << "listening on " << clients.local_address().to_string() << '\n' << std::flush;
  loop.run(coucx::when_any(server.serve(clients), stop_on_signal(signals, server)));
  return 0;
}

coucx::task<> ask(coucx::event_loop& loop, std::string host, std::uint16_t port, method what,
                  std::string request) {
  const coucx::context ucx;
  auto peer = co_await coucx::connect(loop, ucx, host, port);
  coucx::rpc_client client(peer);
  const auto reply = co_await client.call(what, request);
  if (!(std::cout << reply.text() << std::flush)) throw std::runtime_error("cannot write the value");
  co_await peer.close();
}

std::string put_request(const std::string& key, const std::vector<std::string>& given) {
  const auto length = static_cast<key_length>(key.size());
  std::string request =
      std::string(coucx::as_text(coucx::bytes_of(length))) + key + (given.empty() ? "" : given[0]);
  std::array<char, 65536> part{};
  while (given.empty() && std::cin.read(part.data(), part.size()).gcount() > 0) {
    request.append(part.data(), static_cast<std::size_t>(std::cin.gcount()));
    if (request.size() > sizeof(length) + key.size() + max_value)
      throw std::runtime_error("the value is larger than 64 MiB");
  }
  return request;
}

int run(int argc, char** argv) {
  std::string host = "127.0.0.1";
  std::uint16_t port = 13338;
  std::size_t capacity = std::size_t{4} << 30;
  double timeout = 10;
  std::string key;
  std::vector<std::string> given;

  CLI::App app("A key-value store in memory.");
  app.require_subcommand(1)->fallthrough();
  app.add_option("-p,--port", port, "The server's port")->capture_default_str();
  auto* serving = app.add_subcommand("serve", "Serve until SIGINT");
  serving->add_option("--bind", host, "The address to listen on")->capture_default_str();
  serving->add_option("--capacity", capacity, "The most bytes to hold; 4G by default")
      ->transform(CLI::AsSizeValue(false));
  const std::map<method, CLI::App*> commands{{put, app.add_subcommand("put", "Store a value")},
                                             {get, app.add_subcommand("get", "Print a value")},
                                             {erase, app.add_subcommand("erase", "Remove a value")}};
  for (const auto& [what, command] : commands) {
    command->add_option("KEY", key)->required();
    if (what == put) command->add_option("VALUE", given, "Standard input if left out")->expected(0, 1);
    command->add_option("--host", host, "The server")->capture_default_str();
    command->add_option("--timeout", timeout, "Seconds to wait")
        ->check(CLI::PositiveNumber)
        ->capture_default_str();
  }
  CLI11_PARSE(app, argc, argv);

  if (serving->parsed()) return serve(host, port, capacity);
  for (const auto& [what, command] : commands) {
    if (!command->parsed()) continue;
    coucx::event_loop loop;
    auto asking = ask(loop, host, port, what, what == put ? put_request(key, given) : key);
    loop.run(coucx::with_timeout(std::chrono::duration<double>(timeout), std::move(asking)));
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  return examples::guarded("kvstore", [&] { return run(argc, argv); });
}
