#pragma once

#include <string>
#include <vector>

#include "core/connection/worker_state.hpp"
#include "coucx/core/detail/connection/connection.hpp"
#include "coucx/core/detail/wire/sealed.hpp"
#include "io/tcp_socket.hpp"

namespace coucx::detail {

/// One message on the bootstrap socket. A handshake is four:
///
///     client: request  whether its worker can have wide TCP segments
///     server: offer    its worker's address, which tells the segments that it has chosen
///     client: created  its worker's address, and the ordinal of the endpoint that it has made
///     server: created
///
/// Either may send `refusal` instead, with the reason. Then the endpoints greet each other through UCX.
struct handshake_message {
  enum class type : std::uint8_t { request, offer, created, refusal };

  type kind = type::request;
  std::uint64_t number = 0;     // The flag, the ordinal, or the errc of a refusal.
  std::vector<std::byte> body;  // The serialised address, or the text of a refusal.

  [[nodiscard]] std::vector<std::byte> serialise() const;
  [[nodiscard]] static handshake_message parse(const_buffer bytes);
};

task<> send_handshake(tcp_socket& socket, handshake_message::type kind, std::uint64_t number,
                      const_buffer body);
/// Tells the peer why we are giving up, if it is still there to hear.
void send_refusal(const tcp_socket& socket, const std::exception& reason);
/// Throws the peer's reason if it has refused.
task<handshake_message> expect_handshake(tcp_socket& socket, handshake_message::type kind);
/// Both sides wait for this before the client greets. UCX 1.13 aborts if a peer dies while one of its own
/// set-up messages is still waiting for the TCP connection.
task<> until_transport_connected(connection& endpoint);
/// Makes the socket the endpoint's peer_monitor, and waits for the peer's greeting.
task<> finish_handshake(connection& endpoint, tcp_socket& socket);

/// Where a connection's worker comes from: the given one, or else a new one for that peer alone.
struct worker_source {
  std::shared_ptr<reactor> loop;
  std::shared_ptr<context_state> context;
  ref<worker_state> given;

  [[nodiscard]] bool can_be_wide() const noexcept { return false; }
  [[nodiscard]] ref<worker_state> get(bool /*wide*/) const {
    return given ? given
                 : make_ref<worker_state>(loop, context, context->transports.get({context_kind::one_peer}),
                                          worker_role::one_peer);
  }
};

}  // namespace coucx::detail
