#include "site.hpp"

namespace coucx::testing {
namespace {

context_options adjusted(context_options options, way how) {
  options.shared_fate = how == way::shared_fate || how == way::shared_fate_and_worker;
  return options;
}

}  // namespace

site::site(event_loop& loop, config settings, way how, context_options options, std::string listener_host)
    : loop_(loop),
      how_(how),
      listener_host_(std::move(listener_host)),
      ucx_(std::move(settings), adjusted(options, how)) {
  if (how == way::shared_worker || how == way::listener || how == way::shared_fate_and_worker)
    shared_.emplace(loop, ucx_);
}

std::uint16_t site::listen() {
  if (how_ == way::listener) return listener_.emplace(*shared_, listener_host_, 0).port();
  return (shared_ ? acceptor_.emplace(*shared_, "127.0.0.1", 0)
                  : acceptor_.emplace(loop_, ucx_, "127.0.0.1", 0))
      .port();
}

task<endpoint> site::accept() {
  if (listener_) co_return co_await listener_->accept();
  auto peer = co_await acceptor_->accept();
  if (how_ == way::by_address) peer = co_await trade_addresses(std::move(peer));
  co_return peer;
}

task<endpoint> site::dial(std::uint16_t port) {
  if (how_ == way::listener) co_return co_await connect_to_listener(*shared_, listener_host_, port);
  if (shared_) co_return co_await connect(*shared_, "127.0.0.1", port);
  auto peer = co_await connect(loop_, ucx_, "127.0.0.1", port);
  if (how_ == way::by_address) peer = co_await trade_addresses(std::move(peer));
  co_return peer;
}

task<endpoint> site::trade_addresses(endpoint over) {
  worker own(loop_, ucx_, sharing::one_peer);
  const auto ours = own.address().serialise();
  const auto [sent, theirs] = co_await when_all(over.am_send(0, {}, ours), over.am_recv(0));
  endpoint direct(own, address::parse(theirs.payload()));
  co_await when_all(direct.am_send(0, {}, {}), direct.am_recv(0));
  co_await over.close();
  co_return direct;
}

task<tag_info> site::tag_recv(endpoint& peer, mutable_buffer into, tag_t tag) {
  if (shared_) co_return co_await shared_->tag_recv(into, tag);
  co_return co_await peer.tag_recv(into, tag);
}

task<tag_message> site::tag_recv_message(endpoint& peer, tag_t tag) {
  return shared_ ? shared_->tag_recv_message(tag) : peer.tag_recv_message(tag);
}

}  // namespace coucx::testing
