#include "harness.hpp"

#include <fstream>
#include <iostream>
#include <map>

#include "io/ip_endpoint.hpp"

namespace coucx::testing {
namespace {

using program = std::function<int(std::string_view, std::uint16_t, std::uint64_t)>;

std::map<std::string, program, std::less<>>& programs() {
  static std::map<std::string, program, std::less<>> all;
  return all;
}

std::mutex complaints_mutex;
std::vector<std::string> complaints;

task<> play(role body, event_loop& loop, context& ucx, std::uint16_t port, std::uint64_t argument) {
  auto peer = co_await connect(loop, ucx, "127.0.0.1", port);
  co_await body(loop, ucx, peer, argument);
}

}  // namespace

bytes pattern(std::size_t size, std::uint64_t seed) {
  // A block of prime length, doubled, is quick even without optimisation.
  bytes data(size);
  std::minstd_rand random(static_cast<std::uint32_t>(seed) + 1);
  std::size_t filled = std::min<std::size_t>(size, 1021);
  for (std::size_t i = 0; i < filled; ++i) data[i] = static_cast<std::byte>(random() >> 8);
  for (; filled < size; filled *= 2)
    std::memcpy(data.data() + filled, data.data(), std::min(filled, size - filled));
  return data;
}

bool same(const_buffer left, const_buffer right) { return as_text(left) == as_text(right); }

config config_for(std::string_view transport) {
  config settings;
  if (transport == "tcp") settings.modify("TLS", "tcp");
  if (transport == "rdma") settings.modify("TLS", "rc,ud").modify("NET_DEVICES", rdma_port());
  if (transport == "rails") settings.modify("TLS", "rc,ud").modify("NET_DEVICES", rdma_ports());
  if (transport == "cards") settings.modify("NET_DEVICES", "lo," + rdma_port());
  return settings;
}

std::string rdma_ports() {
  const char* port = std::getenv("COUCX_TEST_RDMA");
  return port != nullptr ? port : "";
}

std::string rdma_port() { return rdma_ports().substr(0, rdma_ports().find(',')); }

std::vector<std::string> fabrics_under_test() {
  if (rdma_port().empty()) return {};
  if (rdma_port() == rdma_ports()) return {"rdma"};
  return {"rdma", "rails"};
}

std::vector<std::string> transports_under_test() {
  std::vector<std::string> all = fabrics_under_test();
  all.insert(all.begin(), {"shm", "tcp"});
  return all;
}

std::string interface_of(const std::string& port) {
  const std::size_t colon = port.find(':');
  std::string interface;
  std::ifstream("/sys/class/infiniband/" + port.substr(0, colon) + "/ports/" + port.substr(colon + 1) +
                "/gid_attrs/ndevs/0") >>
      interface;
  return interface;
}

std::string listener_host() {
  const std::string port = rdma_port();
  if (port.empty()) return "127.0.0.1";
  const auto address = detail::first_address_of(interface_of(port));
  if (!address) throw std::runtime_error("the interface of " + port + " has no address");
  return address->to_socket_address().host();
}

std::string transport_of(const endpoint& peer) {
  const std::string& name = peer.transports().at(0);
  if (name == "posix/memory") return "shm";
  if (name == "tcp/lo") return "tcp";
  const auto is_on_first_port = [](const std::string& each) { return each.ends_with('/' + rdma_port()); };
  if (std::ranges::all_of(peer.transports(), is_on_first_port)) return "rdma";
  return name.starts_with("rc_") ? "rails" : name;
}

std::vector<std::string> take_complaints() {
  const std::lock_guard lock(complaints_mutex);
  return std::exchange(complaints, {});
}

task<endpoint_pair> transport_test::connected(const context& of_a, const context& of_b) {
  acceptor entrance(loop, of_b, "127.0.0.1", 0);
  auto [a, b] = co_await when_all(connect(loop, of_a, "127.0.0.1", entrance.port()), entrance.accept());
  EXPECT_EQ(transport_of(a), GetParam());
  co_return endpoint_pair{std::move(a), std::move(b)};
}

process transport_test::start(std::string_view role, std::uint64_t argument) const {
  return process({own_path(), "--role", std::string(role), GetParam(), std::to_string(door.port()),
                  std::to_string(argument)});
}

task<remote_memory> transport_test::region_of(endpoint& peer) {
  const auto described = co_await peer.tag_recv_message(0);
  co_return remote_memory(peer, memory_descriptor::parse(described.data));
}

bool add_role(std::string_view name, role body) {
  programs().emplace(name, [body](std::string_view transport, std::uint16_t port, std::uint64_t argument) {
    event_loop loop;
    context ucx(config_for(transport));
    loop.run(with_timeout(120s, play(body, loop, ucx, port, argument)));
    return 0;
  });
  return true;
}

bool add_program(std::string_view name, int (*body)(std::string_view, std::uint16_t)) {
  programs().emplace(name, [body](std::string_view transport, std::uint16_t port, std::uint64_t) {
    return body(transport, port);
  });
  return true;
}

}  // namespace coucx::testing

int main(int argc, char** argv) try {
  using namespace coucx::testing;
  ::setenv("UCX_NET_DEVICES", "lo", 0);
  raise_descriptor_limit();
  coucx::set_log_sink([](coucx::log_level level, std::string_view text) {
    const std::lock_guard lock(complaints_mutex);
    if (level != coucx::log_level::info && complaints.size() < 50) complaints.emplace_back(text);
  });
  const std::vector<std::string> words(argv, argv + argc);
  if (argc == 6 && words[1] == "--role") {
    const int code = programs().at(words[2])(words[3], static_cast<std::uint16_t>(std::stoi(words[4])),
                                             std::stoull(words[5]));
    return ::testing::Test::HasFailure() ? 3 : code;
  }
  ::testing::InitGoogleTest(&argc, argv);
  const int code = RUN_ALL_TESTS();
  coucx::set_log_sink({});
  if (code == 0) return 0;
  for (const auto& line : take_complaints()) std::cout << "log: " << line << '\n';
  return code;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 2;
}
