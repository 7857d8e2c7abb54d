#include "coucx/core/detail/connection/peer_monitor.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace coucx::detail {
namespace {
constexpr char confirmation = 'C';
}  // namespace

lifeline::lifeline(reactor& loop, descriptor fd, bool is_socket, job& on_cut)
    : loop_(loop), fd_(std::move(fd)), is_socket_(is_socket), on_cut_(&on_cut) {
  watch(loop_, fd_.get(), EPOLLIN);
}

std::unique_ptr<lifeline> lifeline::over_socket(reactor& loop, descriptor socket, job& on_cut) {
  return std::unique_ptr<lifeline>(new lifeline(loop, std::move(socket), true, on_cut));
}

std::unique_ptr<lifeline> lifeline::to_process(reactor& loop, process_id peer, job& on_cut) {
  if (!peer.is_local()) return nullptr;
  const auto fd = static_cast<int>(::syscall(SYS_pidfd_open, peer.pid, 0));
  if (fd < 0 && errno == ESRCH) loop.post(on_cut);
  if (fd < 0) return nullptr;
  return std::unique_ptr<lifeline>(new lifeline(loop, descriptor(fd, "pidfd_open"), false, on_cut));
}

void lifeline::read() noexcept {
  if (!is_socket_ || cut_) return;
  std::array<char, 16> bytes{};
  const ssize_t count = ::recv(fd_.get(), bytes.data(), bytes.size(), 0);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
  // A peer that confirms a close has stopped sending too. Anything else on the socket is a fault.
  confirmed_ = count == 1 && bytes[0] == confirmation;
  cut_ = true;
}

bool lifeline::close_confirmed() noexcept {
  read();
  return confirmed_;
}

void lifeline::confirm_close() noexcept { ::send(fd_.get(), &confirmation, 1, MSG_NOSIGNAL); }

void lifeline::run() {
  read();
  if (is_socket_ && !cut_) {
    watch(loop_, fd_.get(), EPOLLIN);
  } else if (on_cut_ != nullptr) {
    loop_.post(*on_cut_);
  } else {
    delete this;
  }
}

void lifeline::outlast(std::unique_ptr<lifeline> line, ref<requester> worker) noexcept {
  line->read();
  if (!line->is_socket_ || line->cut_) return;
  ::shutdown(line->fd_.get(), SHUT_WR);
  line->on_cut_ = nullptr;
  line->worker_ = std::move(worker);
  reactor& loop = line->loop_;
  loop.adopt(std::move(line));
}

}  // namespace coucx::detail
