#include "net/server_handshake.hpp"

#include "net/rail_watch.hpp"

namespace coucx::detail {

task<request_message> server_handshake::first_request() {
  co_return expect<request_message>(co_await receive_handshake(socket_));
}

task<endpoint> server_handshake::run(request_message first) {
  handshake_message received{first};
  for (;;) {
    if (const auto* request = std::get_if<request_message>(&received.body)) {
      co_await yield();  // Making a worker takes milliseconds; established connections go first.
      const offer_message offer = make_offer(*request);
      co_await send(offer);
    } else {
      const verdict_message answer{join(expect<proposal_message>(received)), {}};
      if (link_) break;
      co_await send(answer);
    }
    received = co_await receive_handshake(socket_);
  }

  co_await connect_transport(worker_->one_peer() ? std::optional(client_.socket) : std::nullopt);
  if (link_->state().failed()) fail(link_->state(), translation_of(client_.socket));
  std::vector<tcp_socket> rails;
  if (way_ == route::tcp) rails = listen_on_rails(*link_, interface());
  verdict_message joined;
  for (const tcp_socket& each : rails) joined.rails.push_back(ip_endpoint::of(each.address()));
  co_await send(joined);
  co_await until_greeted();
  accept_rails(*link_, rails, host_timeout_);
  co_return finish();
}

offer_message server_handshake::make_offer(const request_message& request) {
  client_ = request.client;
  if (worker_ && request.last_offer_was_deaf) workers_.distrust(*worker_);
  worker_ = {};
  reserved_.reset();
  for (const route way : all_routes) {
    if (!request.routes.has(way) || !workers_.routes().has(way)) continue;
    if (way == route::same_host && !client_.host.holds(socket_.fd())) continue;
    if (last_failure_) note_fallback(way_, *last_failure_);
    try {
      way_ = way;
      reserved_.emplace(descriptors_for_ucx, "accepting a client");
      worker_ = workers_.get({way, way == route::tcp ? interface() : "", request.can_be_wide});
      last_failure_.reset();
      return {way, introduce(), worker_->own_address()};
    } catch (const error& failure) {
      last_failure_.emplace(failure);
    }
  }
  if (last_failure_) throw error(*last_failure_);
  fail(errc::incompatible, "no transport is left that both sides can use: the client could use " +
                               request.routes.to_string() + ", and the server " +
                               workers_.routes().to_string() +
                               "; shared memory needs one user and the same namespaces");
}

verdict_message::type server_handshake::join(const proposal_message& proposal) try {
  if (!worker_) fail(errc::malformed);
  link_ =
      worker_->pairing.join(proposal.worker, way_ == route::same_host, proposal.ordinal, proposal.withdrawn);
  return link_ ? verdict_message::type::joined : verdict_message::type::ordinal_is_taken;
} catch (const error& failure) {
  if (failure.code().category() != ucx_category() || way_ == route::tcp) throw;
  last_failure_.emplace(failure);
  return verdict_message::type::route_has_failed;
}

}  // namespace coucx::detail
