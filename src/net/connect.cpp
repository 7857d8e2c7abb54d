#include "coucx/net/connect.hpp"

#include "coucx/io/timer.hpp"
#include "coucx/net/handshake.hpp"

namespace coucx {
namespace {

using namespace detail;
using step = handshake_message::type;

task<endpoint> shake_hands(worker_source workers, std::string host, std::uint16_t port,
                           duration host_timeout) {
  auto socket = co_await tcp_socket::connect(std::move(host), port);
  socket.detect_silence(host_timeout);
  const auto local = workers.get();
  const auto ours = local->own_address().serialise();
  co_await send_handshake(socket, step::offer, 0, ours);
  const auto offer = co_await expect_handshake(socket, step::offer);

  endpoint peer(local->new_endpoint_to(address::parse(offer.body)));
  co_await send_handshake(socket, step::created, peer.state().ordinal, {});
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
