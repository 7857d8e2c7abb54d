#include "coucx/net/connect.hpp"

#include "core/ucx/resources.hpp"
#include "coucx/io/timer.hpp"
#include "net/handshake.hpp"
#include "net/rail_watch.hpp"

namespace coucx {
namespace detail {
namespace {

class client_handshake final : public handshake {
  using verdict_type = verdict_message::type;

 public:
  client_handshake(const worker_source& workers, tcp_socket socket, duration host_timeout)
      : handshake(workers, std::move(socket), host_timeout),
        request_{workers.routes(), workers.can_be_wide(), false, introduce()} {}

  task<endpoint> run() {
    for (;;) {
      co_await send(request_);
      const auto offer = expect<offer_message>(co_await receive_handshake(socket_));
      if (!request_.routes.has(offer.way)) fail(errc::malformed);
      way_ = offer.way;
      const bool joined = co_await take_offer(offer);
      if (joined) break;
      drop_link();
      worker_ = {};
    }
    link_->greet();
    co_await until_greeted();
    co_return finish();
  }

 private:
  /// If it gives false, `request_` says what to ask for instead.
  task<bool> take_offer(const offer_message& offer) {
    if (way_ == route::same_host && !offer.server.host.holds(socket_.fd())) {
      request_.routes.remove(way_);
      co_return false;
    }
    // A server's worker for one peer is not polled until it has its endpoint. Any other takes our transport
    // connection first, and then needs to make none of its own, which gets through a translator on our side.
    const bool we_dial = !offer.worker.profile().has(worker_profile::one_peer);
    verdict_message answer{verdict_type::ordinal_is_taken, {}};
    while (answer.verdict == verdict_type::ordinal_is_taken) {
      if (!make_link(offer)) co_return false;
      if (we_dial) co_await connect_transport(offer.server.socket);
      if (link_->claimed()) {  // The peer has joined it from its own side meanwhile, and may have ended it
                               // since.
        drop_link();
        continue;
      }
      if (link_->state().failed()) co_return could_not_reach(offer);
      answer = co_await propose(offer);
    }
    if (answer.verdict == verdict_type::route_has_failed) {
      request_.routes.remove(way_);
      co_return false;
    }
    // UCX 1.13 aborts if a peer dies while a set-up message waits for its TCP connection, so both sides are
    // connected before we greet.
    if (!we_dial) co_await connect_transport(offer.server.socket);
    co_await connect_rails(*link_, std::move(answer.rails), host_timeout_);
    co_return true;
  }

  bool make_link(const offer_message& offer) try {
    const worker_profile& theirs = offer.worker.profile();
    if (!worker_) {
      const bool wide = theirs.transport.tcp_receive_segment == wide_tcp_segment;
      worker_ = workers_.get({way_, way_ == route::tcp ? interface() : "", wide, theirs.id});
    }
    if (worker_->profile().id == theirs.id)
      fail(errc::invalid_argument, "a worker cannot be both the client and the server");
    const descriptor_reservation for_ucx(1, "connecting");
    link_ = worker_->pairing.propose(offer.worker, way_ == route::same_host);
    return link_is_proposed_ = true;
  } catch (const error& failure) {
    const std::string translation = translation_of(offer.server.socket);
    if (failure.code() == std::errc::host_unreachable && !translation.empty())
      fail(status::from_value(UCS_ERR_UNREACHABLE), translation);
    if (failure.code() == errc::incompatible || failure.code() == errc::invalid_argument) throw;
    return fall_back(failure);
  }

  bool could_not_reach(const offer_message& offer) {
    // The server's worker may have stopped listening, in which case it can offer another.
    constexpr int most_deaf_offers = 2;  // A loop that connects to itself has two workers.
    request_.last_offer_was_deaf = way_ == route::tcp && ++deaf_offers_ <= most_deaf_offers;
    if (request_.last_offer_was_deaf) return false;
    const std::string translation = translation_of(offer.server.socket);
    const std::string hint =
        "UCX could not connect to the peer's worker; see UCX_NET_DEVICES and UCX_TCP_PORT_RANGE";
    return fall_back(error(status::from_value(UCS_ERR_UNREACHABLE).code(),
                           "handshake with " + socket_.address().to_string() + " (" +
                               (translation.empty() ? hint : translation) + ')'));
  }

  /// Leaves the present route out from now on, or throws `reason` if that leaves none.
  bool fall_back(const error& reason) {
    request_.routes.remove(way_);
    if (way_ == route::tcp || request_.routes.bits == 0) throw reason;
    note_fallback(way_, reason);
    return false;
  }

  task<verdict_message> propose(const offer_message& offer) {
    pairing_table& pairing = worker_->pairing;
    const proposal_message proposal{link_->ordinal, pairing.withdrawn(offer.worker), worker_->own_address()};
    co_await send(proposal);
    auto answer = expect<verdict_message>(co_await receive_handshake(socket_));
    if (answer.verdict == verdict_type::route_has_failed) co_return answer;
    if (answer.verdict == verdict_type::joined && link_->claimed()) fail(errc::malformed);
    // The server has now made every endpoint up to ours, and ended those of them that we have withdrawn.
    const auto heard = std::ranges::lower_bound(proposal.withdrawn, proposal.ordinal);
    pairing.forget_withdrawn(offer.worker, {proposal.withdrawn.begin(), heard});
    link_is_proposed_ = false;
    if (answer.verdict == verdict_type::joined) {
      pairing.confirm(*link_);
    } else {
      pairing.concede(*std::exchange(link_, {}));
    }
    co_return answer;
  }

  request_message request_;
  int deaf_offers_ = 0;
};

task<endpoint> shake_hands(worker_source workers, std::string host, std::uint16_t port,
                           duration host_timeout) {
  auto socket = co_await tcp_socket::connect(std::move(host), port);
  client_handshake client(workers, std::move(socket), host_timeout);
  try {
    co_return co_await client.run();
  } catch (const std::exception& failure) {
    client.refuse(failure);
    throw;
  }
}

task<endpoint> connect_through(worker_source workers, std::string host, std::uint16_t port,
                               connect_options options) {
  auto limited = with_timeout(options.handshake_timeout,
                              shake_hands(std::move(workers), host, port, options.host_timeout));
  try {
    co_return co_await limited;
  } catch (const error& failure) {
    if (failure.code() != errc::timed_out) throw;
    // It would otherwise name whichever step was waiting.
    raise(errc::timed_out, "connect to " + printable(host) + " port " + std::to_string(port));
  }
}

}  // namespace
}  // namespace detail

task<endpoint> connect(event_loop& loop, const context& ucx, std::string host, std::uint16_t port,
                       connect_options options) {
  return detail::connect_through({loop.state(), ucx.state()}, std::move(host), port, options);
}

task<endpoint> connect(worker& local, std::string host, std::uint16_t port, connect_options options) {
  return detail::connect_through(detail::worker_source(local.state()), std::move(host), port, options);
}

}  // namespace coucx
