#pragma once

#include <string>
#include <variant>
#include <vector>

#include "core/connection/worker_source.hpp"
#include "io/ip_endpoint.hpp"
#include "io/tcp_socket.hpp"
#include "net/host_proof.hpp"

namespace coucx::detail {

// The messages on the bootstrap socket. A handshake is usually four:
//
//     client: request   the routes that it could take
//     server: offer     the best of them that it has too, and its worker for that
//     client: proposal  its worker, and the endpoint that it has made
//     server: verdict   that it has made the other end
//
// Then the endpoints greet each other through UCX. If a route fails on either side, the client starts again
// with a request that leaves it out. Either side may send a refusal at any point, and hang up.

/// What each side says of itself.
struct introduction {
  host_proof host;
  ip_endpoint socket;  // As the sender sees its own end. The receiver sees another if there is a translator.
};

struct request_message {
  route_set routes;
  bool can_be_wide = false;
  bool last_offer_was_deaf = false;  // Its worker turned the client's TCP connection down.
  introduction client;
};

struct offer_message {
  route way = route::tcp;
  introduction server;
  address worker;
};

struct proposal_message {
  std::uint64_t ordinal = 0;
  std::vector<std::uint64_t> withdrawn;  // In rising order. See pairing_table.
  address worker;
};

struct verdict_message {
  enum class type : std::uint8_t { joined, ordinal_is_taken, route_has_failed };

  type verdict = type::joined;
  std::vector<ip_endpoint> rails;  // See rail_watch.hpp.
};

struct refusal_message {
  std::uint32_t code = 0;  // An errc.
  std::string text;
};

struct handshake_message {
  [[nodiscard]] std::vector<std::byte> serialise() const;
  [[nodiscard]] static handshake_message parse(const_buffer bytes);

  std::variant<request_message, offer_message, proposal_message, verdict_message, refusal_message> body;
};

/// Throws the peer's reason if it has refused.
task<handshake_message> receive_handshake(tcp_socket& socket);
/// Tells the peer why we are giving up, if it is still there to hear.
void send_refusal(const tcp_socket& socket, const std::exception& reason) noexcept;

}  // namespace coucx::detail
