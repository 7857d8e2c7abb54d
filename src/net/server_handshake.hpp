#pragma once

#include "core/ucx/resources.hpp"
#include "net/handshake.hpp"

namespace coucx::detail {

/// An acceptor's side of one handshake.
class server_handshake final : public handshake {
 public:
  server_handshake(const worker_source& workers, tcp_socket socket, duration host_timeout)
      : handshake(workers, std::move(socket), host_timeout) {}

  /// Waits for the client's first message. Until then it costs only its socket.
  task<request_message> first_request();
  task<endpoint> run(request_message first);

  /// The most that one connection needs besides its socket and its worker.
  static constexpr std::size_t descriptors_for_ucx = 2;

 private:
  [[nodiscard]] offer_message make_offer(const request_message& request);
  /// Gives the verdict. If that is that the route has failed, the client may ask for another.
  [[nodiscard]] verdict_message::type join(const proposal_message& proposal);

  introduction client_;
  std::optional<descriptor_reservation> reserved_;
  std::optional<error> last_failure_;  // Why the last route that we tried could not be used.
};

}  // namespace coucx::detail
