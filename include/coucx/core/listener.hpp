#pragma once

#include <string>

#include "coucx/core/endpoint.hpp"
#include "coucx/io/socket.hpp"

namespace coucx {
namespace detail {
class listener_state;
}  // namespace detail

/// What is at the other end of a connection made through UCX's own listener.
/// @ingroup connections
enum class peer_kind : std::uint8_t {
  coucx,  ///< A coucx listener: flow control, served RMA, channels and a visible close all work.
  plain,  ///< A program written on UCP, to which coucx sends nothing of its own.
};

/// A client that is waiting for a listener's answer. Dropping it rejects the client.
/// @ingroup connections
class connection_request {
 public:
  /// Leaves the source empty.
  connection_request(connection_request&& other) noexcept;
  connection_request& operator=(connection_request&&) = delete;
  ~connection_request() { reject(); }

  /// Where the client is.
  [[nodiscard]] const socket_address& client_address() const noexcept { return client_; }
  /// Makes the endpoint, on the listener's worker. Throws if the request has been answered.
  [[nodiscard]] endpoint accept();
  /// Turns the client down, unless the request has been answered.
  void reject() noexcept;
  /// UCX's handle; null once answered.
  [[nodiscard]] ucp_conn_request_h native_handle() const noexcept { return native_; }

 private:
  friend class detail::listener_state;
  connection_request(detail::listener_state& listener, ucp_conn_request_h native);

  detail::ref<detail::listener_state> listener_;
  ucp_conn_request_h native_;
  socket_address client_;
  bool from_coucx_ = false;
};

/// UCX's own way of accepting connections on a shared worker, which plain UCP clients can use too.
/// Between coucx programs, an acceptor gives stronger guarantees.
/// @ingroup connections
class listener {
 public:
  /// Listens on `host` and `port`; port 0 picks a free one. A host name is looked up at once, blocking.
  /// Beyond 4,096 unanswered requests, clients are rejected.
  listener(worker& local, const std::string& host, std::uint16_t port);
  /// Leaves the source empty.
  listener(listener&& other) noexcept;
  /// Leaves the source empty.
  listener& operator=(listener&& other) noexcept;
  /// Cancels those who wait, and rejects clients that nobody has been given.
  ~listener();

  /// Waits for the next client, to accept or reject. Cancelling it is harmless.
  task<connection_request> next_request();
  /// Waits for the next client, and accepts it. Cancelling it is harmless.
  task<endpoint> accept();

  /// The port that it listens on.
  [[nodiscard]] std::uint16_t port() const;
  /// UCX's handle; null once moved from.
  [[nodiscard]] ucp_listener_h native_handle() const noexcept;

 private:
  detail::handle_ref<detail::listener_state> state_;
};

/// Connects `local` to a UCX listener. Fails with errc::refused if there is none or it rejects us, with
/// errc::incompatible if it is not what `peer` says, and with errc::timed_out after `limit`. Cancelling it is
/// harmless.
/// @ingroup connections
task<endpoint> connect_to_listener(worker& local, std::string host, std::uint16_t port,
                                   peer_kind peer = peer_kind::coucx,
                                   duration limit = std::chrono::seconds(10));

}  // namespace coucx
