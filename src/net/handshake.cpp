#include "net/handshake.hpp"

#include <sys/epoll.h>

#include "core/connection/parting.hpp"
#include "coucx/base/log.hpp"
#include "coucx/coro/event.hpp"
#include "coucx/coro/when.hpp"
#include "coucx/io/timer.hpp"

namespace coucx::detail {

handshake::handshake(const worker_source& workers, tcp_socket socket, duration host_timeout)
    : workers_(workers),
      socket_(std::move(socket)),
      host_timeout_(host_timeout),
      own_end_(ip_endpoint::of(socket_.local_address())) {
  socket_.detect_silence(host_timeout);
}

handshake::~handshake() {
  const ref<connection> link = take_link();
  descriptor fd = std::move(socket_.owned());
  if (!fd && link) fd = link->detach_socket();
  if (!worker_) return;
  if (way_ == route::same_host) {
    if (link) link->abort();  // Before we hang up, after which the peer may let its queues go.
    outlast_peer(std::move(fd), ref<requester>(worker_.get()), std::move(parting_));
  } else if (link) {
    outlast_peer(std::move(fd), ref<requester>(link.get()), std::move(parting_));
  }
}

ref<connection> handshake::take_link() noexcept {
  auto link = std::move(link_);
  const bool ours = !std::exchange(link_is_proposed_, false) || worker_->pairing.withdraw(*link);
  return ours ? link : ref<connection>();
}

void handshake::drop_link() noexcept {
  if (const auto link = take_link()) link->abort();
}

void handshake::fail(status why, const std::string& detail) const {
  raise(why, "handshake", socket_.address().to_string() + (detail.empty() ? "" : " (" + detail + ')'));
}

void handshake::note_fallback(route way, const std::exception& reason) const {
  route_set failed;
  failed.add(way);
  log(log_level::warning,
      "not using " + failed.to_string() + " with " + socket_.address().to_string() + ": " + reason.what());
}

std::string handshake::translation_of(const ip_endpoint& peers_view) const {
  if (way_ != route::tcp || peers_view == ip_endpoint::of(socket_.address())) return {};
  return "there is network address translation or a proxy in between: the peer's own address is " +
         peers_view.to_socket_address().host() + ", and UCX must reach that directly, on a port of its own";
}

task<> handshake::until_peer_gives_up() {
  co_await until_ready(socket_.fd(), EPOLLIN, "handshake with " + socket_.address().to_string());
  co_await receive_handshake(socket_);
  fail(errc::malformed);
}

// UCX would try for minutes. Any answer from the peer's kernel, even a refusal, shows that it is only slow.
task<> handshake::until_found_unreachable(std::optional<ip_endpoint> dialled) {
  using namespace std::chrono_literals;
  const std::string translation = dialled ? translation_of(*dialled) : "";
  if (!translation.empty()) {
    co_await sleep_for(500ms);
    const auto probe =
        co_await as_result(with_timeout(1s, tcp_socket::connect(dialled->to_socket_address())));
    co_await checkpoint();
    if (!probe && probe.error() != std::errc::connection_refused)
      fail(status::from_value(UCS_ERR_UNREACHABLE), translation);
  }
  event never;
  co_await never.wait();
}

task<> handshake::connect_transport(std::optional<ip_endpoint> dialled) {
  co_await when_any(link_->connect_transport(), until_peer_gives_up(), until_found_unreachable(dialled));
}

task<> handshake::until_greeted() {
  link_->attach_socket(socket_.owned(), socket_.address().to_string());
  return link_->until_connected();
}

endpoint handshake::finish() noexcept {
  endpoint made(std::move(link_));
  worker_ = {};
  return made;
}

}  // namespace coucx::detail
