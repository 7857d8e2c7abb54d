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

class parting final : public resident, watcher, job {
 public:
  parting(descriptor socket, ref<requester> kept) : socket_(std::move(socket)), kept_(std::move(kept)) {
    await_peer();
  }
  ~parting() override { unwatch(); }

 private:
  void await_peer() { watch(*kept_->loop, socket_.get(), EPOLLIN); }
  void on_ready() noexcept override { kept_->loop->post(*this); }
  void run() override {
    if (peer_is_there(socket_)) {
      await_peer();
    } else {
      delete this;
    }
  }

  descriptor socket_;
  ref<requester> kept_;
};

}  // namespace

void outlast_peer(descriptor socket, ref<requester> kept) noexcept try {
  if (!socket || kept->context->origin.inherited() || !peer_is_there(socket)) return;
  ::shutdown(socket.get(), SHUT_WR);
  reactor& loop = *kept->loop;
  loop.adopt(std::make_unique<parting>(std::move(socket), std::move(kept)));
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): without memory, it can only go at once
}

}  // namespace coucx::detail
