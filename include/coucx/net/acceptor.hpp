#pragma once

#include <functional>
#include <string>

#include "coucx/io/socket.hpp"
#include "coucx/net/connect.hpp"

namespace coucx {
namespace detail {
class acceptor_state;
}  // namespace detail

/// Settings of an acceptor.
/// @ingroup connections
struct acceptor_options {
  /// Time limits for each client.
  connect_options connection{};
  /// The most clients that may be in their handshake at once. Further ones wait for their turn.
  std::size_t max_handshakes = 256;
  /// The most connections that may wait for accept(), and the most clients that may wait for their handshake.
  /// Further ones wait in the kernel's queue, and displace any that have been silent for over a second.
  std::size_t backlog = 1024;
  /// Called with each client's address before anything is read from it. False refuses the client.
  std::function<bool(const socket_address&)> admit{};
  /// Lets several acceptors, typically one for each thread's loop, listen on the same port. The kernel
  /// spreads the clients over them. All of them must set it.
  bool share_port = false;
};

/// Accepts connections from connect() over TCP.
///
/// Handshakes run concurrently whenever the loop does, so a client that stalls, leaves or sends rubbish
/// delays nobody. A failed handshake goes to the log sink, and the client is told why.
/// Destroying the acceptor cancels accept(), and drops connections that it has not handed out.
/// @ingroup connections
class acceptor {
 public:
  /// Listens on `host` and `port`. Connections are as from connect() with a context. Port 0 picks a free one.
  /// A host name is looked up at once, blocking. Use "0.0.0.0" or "::" for every interface.
  acceptor(event_loop& loop, const context& ucx, const std::string& host, std::uint16_t port,
           acceptor_options options = {});
  /// Like the above, with every connection on `local`.
  acceptor(worker& local, const std::string& host, std::uint16_t port, acceptor_options options = {});
  /// Leaves the source empty.
  acceptor(acceptor&& other) noexcept;
  /// Leaves the source empty.
  acceptor& operator=(acceptor&& other) noexcept;
  ~acceptor();

  /// Gives the next connection. Cancelling it is harmless.
  task<endpoint> accept();

  /// The address that it listens on.
  [[nodiscard]] const socket_address& local_address() const;
  /// The port that it listens on.
  [[nodiscard]] std::uint16_t port() const { return local_address().port(); }
  /// The listening socket; -1 once moved from.
  [[nodiscard]] int native_handle() const noexcept;

 private:
  detail::handle_ref<detail::acceptor_state> state_;
};

}  // namespace coucx
