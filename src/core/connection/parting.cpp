#include "core/connection/parting.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <cerrno>

namespace coucx::detail {
namespace {

/// Discards what has come, and tells whether more may.
bool peer_is_there(const descriptor& socket) noexcept {
  const ssize_t count = ::recv(socket.get(), nullptr, 1 << 20, MSG_TRUNC);
  return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

}  // namespace

void parting::start(descriptor socket, ref<requester> kept) {
  socket_ = std::move(socket);
  kept_ = std::move(kept);
  watch(*kept_->loop, socket_.get(), EPOLLIN);
}

void parting::run() {
  if (peer_is_there(socket_)) {
    watch(*kept_->loop, socket_.get(), EPOLLIN);
  } else {
    delete this;
  }
}

void outlast_peer(descriptor socket, ref<requester> kept, std::unique_ptr<parting> made_ahead) noexcept try {
  if (!socket || kept->context->origin.inherited() || !peer_is_there(socket)) return;
  ::shutdown(socket.get(), SHUT_WR);
  reactor& loop = *kept->loop;
  auto left = made_ahead ? std::move(made_ahead) : std::make_unique<parting>();
  left->start(std::move(socket), std::move(kept));
  loop.adopt(std::move(left));
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): without memory, it can only go at once
}

}  // namespace coucx::detail
