#include "coucx/net/connect.hpp"

#include "coucx/io/timer.hpp"
#include "net/handshake.hpp"

namespace coucx {
namespace {

using namespace detail;
using step = handshake_message::type;

endpoint answer_offer(const worker_source& workers, const handshake_message& offer,
                      const tcp_socket& server) try {
  const address theirs = address::parse(offer.body);
  const auto local = workers.get(theirs.profile().transport.tcp_receive_segment == wide_tcp_segment);
  return endpoint(local->pairing.new_endpoint_to(theirs));
} catch (const std::exception& failure) {
  send_refusal(server, failure);
  throw;
}

task<endpoint> shake_hands(worker_source workers, std::string host, std::uint16_t port,
                           duration host_timeout) {
  auto socket = co_await tcp_socket::connect(std::move(host), port);
  socket.detect_silence(host_timeout);
  co_await send_handshake(socket, step::request, workers.can_be_wide() ? 1 : 0, {});
  const auto offer = co_await expect_handshake(socket, step::offer);

  endpoint peer = answer_offer(workers, offer, socket);
  const auto ours = peer.state().parent().own_address().serialise();
  co_await send_handshake(socket, step::created, peer.state().ordinal, ours);
  co_await until_transport_connected(peer.state());
  co_await expect_handshake(socket, step::created);
  peer.state().greet();
  co_await finish_handshake(peer.state(), socket);
  co_return std::move(peer);
}

task<endpoint> connect_through(worker_source workers, std::string host, std::uint16_t port,
                               connect_options options) {
  auto handshake = with_timeout(options.handshake_timeout,
                                shake_hands(std::move(workers), std::move(host), port, options.host_timeout));
  co_return co_await handshake;
}

}  // namespace

task<endpoint> connect(event_loop& loop, const context& ucx, std::string host, std::uint16_t port,
                       connect_options options) {
  return connect_through({loop.state(), ucx.state(), {}}, std::move(host), port, options);
}

task<endpoint> connect(worker& local, std::string host, std::uint16_t port, connect_options options) {
  return connect_through({{}, {}, ref(&local.state())}, std::move(host), port, options);
}

}  // namespace coucx
