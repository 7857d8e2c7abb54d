#include "io/tcp_socket.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <future>

#include "coucx/coro/adapters.hpp"
#include "coucx/coro/operation.hpp"
#include "coucx/io/detail/remote_job.hpp"
#include "io/ip_endpoint.hpp"

namespace coucx::detail {
namespace {

class readiness_waiter final : public waiter, watcher {
 public:
  readiness_waiter(int fd, std::uint32_t events, std::string_view what)
      : fd_(fd), events_(events), what_(what) {}
  void begin() override { watch(reactor::current(), fd_, events_); }
  [[nodiscard]] std::string_view name() const noexcept override { return what_; }

 private:
  void on_ready() noexcept override { finish(); }
  void cancel() noexcept override {
    unwatch();
    finish(errc::cancelled);
  }
  void describe(std::vector<std::string>& lines) const override { lines.emplace_back(what_); }

  int fd_;
  std::uint32_t events_;
  std::string_view what_;
};

int look_up(const std::string& host, std::uint16_t port, int flags, std::vector<socket_address>& addresses) {
  addrinfo hints{};
  hints.ai_flags = flags | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const int failure = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
  if (failure != 0) return failure;
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(found, ::freeaddrinfo);
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
      if (each->ai_family == family) addresses.emplace_back(*each->ai_addr);
    }
  }

  return 0;
}

descriptor open_socket(const socket_address& address) {
  return {::socket(address.native_handle()->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
          "socket"};
}

void set_option(int fd, int level, int name, long value) {
  const int narrow = static_cast<int>(value);
  if (::setsockopt(fd, level, name, &narrow, sizeof(narrow)) != 0) raise_errno("setsockopt");
}

}  // namespace

std::vector<socket_address> resolve_now(const std::string& host, std::uint16_t port) {
  std::vector<socket_address> addresses;
  if (const int failure = look_up(host, port, 0, addresses); failure != 0) {
    throw error(std::make_error_code(std::errc::host_unreachable),
                "looking up \"" + printable(host) + "\" (" + ::gai_strerror(failure) + ')');
  }
  return addresses;
}

task<std::vector<socket_address>> resolve(std::string host, std::uint16_t port) {
  std::vector<socket_address> numeric;
  if (look_up(host, port, AI_NUMERICHOST, numeric) == 0) co_return numeric;
  std::packaged_task lookup([host, port] { return resolve_now(host, port); });
  auto future = lookup.get_future();
  remote_job job;
  send_to_pool(make_mail([ticket = job.make_ticket(), lookup = std::move(lookup)]() mutable {
    if (ticket.begin()) lookup();
  }));
  co_await job.wait();
  co_return future.get();
}

task<> until_ready(int fd, std::uint32_t events, std::string what) {
  co_await wait_as<readiness_waiter>(fd, events, std::string_view(what));
}

task<tcp_socket> tcp_socket::connect(socket_address address) {
  const std::string what = "connect to " + address.to_string();
  descriptor fd = open_socket(address);
  int failure = ::connect(fd.get(), address.native_handle(), address.size()) == 0 ? 0 : errno;
  if (failure == EINPROGRESS) {
    co_await until_ready(fd.get(), EPOLLOUT, what);
    socklen_t size = sizeof(failure);
    ::getsockopt(fd.get(), SOL_SOCKET, SO_ERROR, &failure, &size);
  }
  if (failure != 0) throw error({failure, std::system_category()}, what);
  set_option(fd.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  co_return tcp_socket(std::move(fd), address);
}

task<tcp_socket> tcp_socket::connect(std::string host, std::uint16_t port) {
  const auto addresses = co_await resolve(host, port);
  std::error_code failure(EHOSTUNREACH, std::system_category());
  for (const auto& address : addresses) {
    auto connected = co_await as_result(connect(address));
    if (connected) co_return std::move(*connected);
    failure = connected.error();
  }
  throw error(failure, "connect to " + printable(host) + " port " + std::to_string(port));
}

tcp_socket tcp_socket::listen(const std::string& host, std::uint16_t port, bool share_port) {
  const socket_address address = resolve_now(host, port).at(0);
  const std::string what = "listen on " + address.to_string();
  descriptor fd = open_socket(address);
  set_option(fd.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  set_option(fd.get(), SOL_SOCKET, SO_REUSEPORT, share_port ? 1 : 0);
  set_option(fd.get(), IPPROTO_TCP, TCP_NODELAY, 1);  // Accepted sockets inherit it.
  if (::bind(fd.get(), address.native_handle(), address.size()) != 0 || ::listen(fd.get(), SOMAXCONN) != 0)
    raise_errno(what);
  tcp_socket listening(std::move(fd), address);
  listening.address_ = listening.local_address();
  return listening;
}

socket_address tcp_socket::local_address() const {
  const auto bound = end_of(fd(), ::getsockname);
  if (!bound) raise_errno("getsockname");
  return *bound;
}

std::optional<tcp_socket> tcp_socket::try_accept() const {
  sockaddr_storage peer{};
  socklen_t size = sizeof(peer);
  auto* generic = reinterpret_cast<sockaddr*>(&peer);
  const int accepted = ::accept4(fd(), generic, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (accepted < 0 && (errno == EAGAIN || errno == ECONNABORTED || errno == EINTR)) return std::nullopt;
  descriptor owned(accepted, "accept");
  return tcp_socket(std::move(owned), socket_address(*generic));
}

task<> tcp_socket::read(mutable_buffer into) {
  for (std::size_t done = 0; done < into.size();) {
    const ssize_t count = ::recv(fd(), into.data() + done, into.size() - done, 0);
    if (count > 0) {
      done += static_cast<std::size_t>(count);
    } else if (count < 0 && (errno == EAGAIN || errno == EINTR)) {
      co_await until_ready(fd(), EPOLLIN, "handshake with " + address_.to_string());
    } else {
      raise(errc::peer_lost, "handshake", address_.to_string());
    }
  }
}

task<> tcp_socket::write(const_buffer bytes) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = ::send(fd(), bytes.data() + done, bytes.size() - done, MSG_NOSIGNAL);
    if (count >= 0) {
      done += static_cast<std::size_t>(count);
    } else if (errno == EAGAIN || errno == EINTR) {
      co_await until_ready(fd(), EPOLLOUT, "handshake with " + address_.to_string());
    } else {
      raise(errc::peer_lost, "handshake", address_.to_string());
    }
  }
}

void tcp_socket::send_last(const_buffer bytes) const noexcept {
  ::send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  // Closing with bytes unread would send a reset, which can overtake what we have just sent.
  ::recv(fd(), nullptr, 1 << 20, MSG_TRUNC);
}

void tcp_socket::detect_silence(duration limit) {
  using namespace std::chrono_literals;
  // Keepalive counts whole seconds, and its timers may run an eighth late. Probing starts after half
  // the time, and gives up at a probe that falls before the limit.
  const long seconds = std::clamp<long>((limit.get() * 7 / 8) / 1s, 2, 32767);
  set_option(fd(), SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(fd(), IPPROTO_TCP, TCP_KEEPIDLE, seconds / 2);
  set_option(fd(), IPPROTO_TCP, TCP_KEEPINTVL, 1);
  set_option(fd(), IPPROTO_TCP, TCP_USER_TIMEOUT, (seconds * 1000) - 100);
}

}  // namespace coucx::detail
