#include "core/connection/peer_monitor.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace coucx::detail {
namespace {
constexpr char confirmation = 'C';

/// A socket, and a name for it that needs no file. `use` is bind or connect.
descriptor beacon_socket(std::uint64_t worker_id, decltype(&::connect) use) {
  descriptor made(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket");
  sockaddr_un name{AF_UNIX, {}};
  ("coucx-" + std::to_string(worker_id)).copy(name.sun_path + 1, sizeof(name.sun_path) - 1);
  return use(made.get(), reinterpret_cast<const sockaddr*>(&name), sizeof(name)) == 0 ? std::move(made)
                                                                                      : descriptor();
}
}  // namespace

peer_monitor::peer_monitor(reactor& loop, descriptor fd, bool is_socket, job& on_gone)
    : loop_(loop), fd_(std::move(fd)), is_socket_(is_socket), on_gone_(on_gone) {
  watch(loop_, fd_.get(), EPOLLIN);
}

std::unique_ptr<peer_monitor> peer_monitor::over_socket(reactor& loop, descriptor& socket, job& on_gone) {
  return std::unique_ptr<peer_monitor>(new peer_monitor(loop, std::move(socket), true, on_gone));
}

std::unique_ptr<peer_monitor> peer_monitor::to_process(reactor& loop, process_id peer, job& on_gone) {
  if (!peer.is_local()) return nullptr;
  const auto fd = static_cast<int>(::syscall(SYS_pidfd_open, peer.pid, 0));
  if (fd < 0 && errno == ESRCH) loop.post(on_gone);
  if (fd < 0) return nullptr;
  descriptor watched(fd, "pidfd_open");
  return std::unique_ptr<peer_monitor>(new peer_monitor(loop, std::move(watched), false, on_gone));
}

descriptor peer_monitor::make_beacon(std::uint64_t worker_id) {
  descriptor beacon = beacon_socket(worker_id, ::bind);
  if (!beacon || ::listen(beacon.get(), SOMAXCONN) != 0) raise_errno("making a worker");
  return beacon;
}

// Nobody accepts the connection, so it is reset when the beacon closes.
std::unique_ptr<peer_monitor> peer_monitor::to_beacon(reactor& loop, std::uint64_t worker_id, job& on_gone) {
  descriptor watched = beacon_socket(worker_id, ::connect);
  if (watched)
    return std::unique_ptr<peer_monitor>(new peer_monitor(loop, std::move(watched), false, on_gone));
  loop.post(on_gone);
  return nullptr;
}

void peer_monitor::read() noexcept {
  if (!is_socket_ || peer_gone_) return;
  std::array<char, 16> bytes{};
  const ssize_t count = ::recv(fd_.get(), bytes.data(), bytes.size(), 0);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
  // A peer that confirms a close has stopped sending too. Anything else on the socket is a fault.
  confirmed_ = count == 1 && bytes[0] == confirmation;
  peer_gone_ = true;
}

bool peer_monitor::close_confirmed() noexcept {
  read();
  return confirmed_;
}

void peer_monitor::confirm_close() noexcept { ::send(fd_.get(), &confirmation, 1, MSG_NOSIGNAL); }

void peer_monitor::run() {
  read();
  if (is_socket_ && !peer_gone_) {
    watch(loop_, fd_.get(), EPOLLIN);
  } else {
    loop_.post(on_gone_);
  }
}

descriptor peer_monitor::release_socket() noexcept {
  unwatch();
  return is_socket_ ? std::move(fd_) : descriptor();
}

}  // namespace coucx::detail
