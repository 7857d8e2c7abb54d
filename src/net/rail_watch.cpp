#include "net/rail_watch.hpp"

#include <sys/epoll.h>

#include <cerrno>

#include "coucx/coro/task_group.hpp"
#include "coucx/io/timer.hpp"

namespace coucx::detail {
namespace {

/// Fails its connection if the other end of the socket falls silent. It goes when the connection does.
class rail_watch final : attachment, watcher {
 public:
  static void start(connection& link, tcp_socket socket, duration host_timeout) {
    if (link.state().failed()) return;
    socket.detect_silence(host_timeout);
    link.attachments.push_back(*new rail_watch(link, std::move(socket)));
  }

 private:
  rail_watch(connection& link, tcp_socket socket) : link_(link), socket_(std::move(socket)) {
    watch(*link.loop, socket_.fd(), EPOLLIN);
  }
  ~rail_watch() override { unwatch(); }

  // A hang-up says nothing here: the bootstrap socket tells a close from a loss.
  void on_ready() noexcept override {
    int failure = 0;
    socklen_t size = sizeof(failure);
    ::getsockopt(socket_.fd(), SOL_SOCKET, SO_ERROR, &failure, &size);
    if (failure != 0 && failure != ECONNRESET && failure != EPIPE) link_.fail(errc::peer_lost);
  }
  void on_teardown() noexcept override { delete this; }

  connection& link_;
  tcp_socket socket_;
};

}  // namespace

std::vector<tcp_socket> listen_on_rails(const connection& link, const std::string& bootstrap_interface) {
  constexpr std::string_view prefix = "tcp/";
  std::vector<tcp_socket> listeners;
  for (const std::string& name : link.path().transports) {
    const std::string device = name.starts_with(prefix) ? name.substr(prefix.size()) : "";
    if (device.empty() || device == "lo" || device == bootstrap_interface) continue;
    const auto address = first_address_of(device);
    if (!address) continue;
    auto listening =
        caught([&] { return tcp_socket::listen(address->to_socket_address().host(), 0, false); });
    if (listening) listeners.push_back(std::move(*listening));
  }
  return listeners;
}

void accept_rails(connection& link, const std::vector<tcp_socket>& listeners, duration host_timeout) {
  for (const tcp_socket& each : listeners) {
    if (auto socket = each.try_accept()) rail_watch::start(link, std::move(*socket), host_timeout);
  }
}

task<> connect_rails(connection& link, std::vector<ip_endpoint> rails, duration host_timeout) {
  task_group attempts;
  for (const ip_endpoint& each : rails) {
    attempts.spawn(
        as_result(with_timeout(std::chrono::seconds(1), tcp_socket::connect(each.to_socket_address()))),
        [&](result<tcp_socket> socket) {
          if (socket) rail_watch::start(link, std::move(*socket), host_timeout);
        });
  }
  co_await attempts.join();
}

}  // namespace coucx::detail
