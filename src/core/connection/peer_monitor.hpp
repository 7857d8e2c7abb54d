#pragma once

#include <memory>

#include "coucx/core/detail/memory/process_id.hpp"
#include "coucx/io/detail/descriptor.hpp"
#include "coucx/io/detail/reactor.hpp"

namespace coucx::detail {

/// Reports a peer's end at once, where UCX would take many seconds or, over shared memory, for ever.
///
/// It watches the bootstrap socket, or the peer's beacon or process. The only thing ever written to the
/// socket after the handshake is one byte that confirms a close: unlike a message, it cannot be lost in a
/// full queue when the confirming side exits.
class peer_monitor final : watcher, job {
 public:
  /// `on_gone` is posted when the peer has gone or has confirmed a close.
  [[nodiscard]] static std::unique_ptr<peer_monitor> over_socket(reactor& loop, descriptor& socket,
                                                                 job& on_gone);
  /// Gives null if the process cannot be watched from here.
  [[nodiscard]] static std::unique_ptr<peer_monitor> to_process(reactor& loop, process_id peer, job& on_gone);

  /// A worker for one peer stops with its connection, even if its queue is too full for a message that says
  /// so. Where there will be no bootstrap socket, it keeps this open until then, for a peer on the host to
  /// watch.
  [[nodiscard]] static descriptor make_beacon(std::uint64_t worker_id);
  [[nodiscard]] static std::unique_ptr<peer_monitor> to_beacon(reactor& loop, std::uint64_t worker_id,
                                                               job& on_gone);
  ~peer_monitor() override { unwatch(); }

  [[nodiscard]] bool close_confirmed() noexcept;
  void confirm_close() noexcept;
  [[nodiscard]] bool can_confirm() const noexcept { return is_socket_; }

  /// Stops watching, and gives the socket if there is one.
  [[nodiscard]] descriptor release_socket() noexcept;

 private:
  peer_monitor(reactor& loop, descriptor fd, bool is_socket, job& on_gone);
  void on_ready() noexcept override { loop_.post(*this); }
  void run() override;
  void read() noexcept;

  reactor& loop_;
  descriptor fd_;
  bool is_socket_;
  bool peer_gone_ = false;
  bool confirmed_ = false;
  job& on_gone_;
};

}  // namespace coucx::detail
