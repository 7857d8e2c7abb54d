#pragma once

#include <optional>

#include "core/connection/worker_source.hpp"
#include "coucx/core/endpoint.hpp"
#include "net/handshake_messages.hpp"

#include "core/connection/parting.hpp"

namespace coucx::detail {

/// What the two sides of a handshake have in common: the socket, and the worker and endpoint made so far.
/// handshake_messages.hpp describes the exchange. If it is destroyed unfinished, it takes leave of the peer.
class handshake {
 public:
  handshake(const handshake&) = delete;
  handshake& operator=(const handshake&) = delete;

  [[nodiscard]] const tcp_socket& socket() const noexcept { return socket_; }
  /// Tells the peer why we are giving up.
  void refuse(const std::exception& reason) const noexcept { send_refusal(socket_, reason); }

 protected:
  handshake(const worker_source& workers, tcp_socket socket, duration host_timeout);
  ~handshake();

  template <class Message>
  task<> send(Message message) {
    return write(handshake_message{std::move(message)}.serialise());
  }
  template <class Message>
  [[nodiscard]] Message expect(handshake_message received) const {
    if (!std::holds_alternative<Message>(received.body)) fail(errc::malformed);
    return std::get<Message>(std::move(received.body));
  }
  [[noreturn]] void fail(status why, const std::string& detail = {}) const;

  [[nodiscard]] introduction introduce() const { return {host_proof::of(socket_.fd()), own_end_}; }
  [[nodiscard]] std::string interface() const {
    return interface_between(own_end_, ip_endpoint::of(socket_.address()));
  }
  /// Logs that `way` has failed, and that the next is tried.
  void note_fallback(route way, const std::exception& reason) const;

  /// Waits until UCX has connected `link_`, or failed to. Meanwhile the peer may only give up.
  /// `dialled` is how the peer sees its own end, if it is we who must reach it.
  task<> connect_transport(std::optional<ip_endpoint> dialled);
  /// What to tell the user if the peer is behind a translator; otherwise empty.
  [[nodiscard]] std::string translation_of(const ip_endpoint& peers_view) const;
  /// Hands the socket to the connection, and waits for the peer's greeting.
  task<> until_greeted();
  [[nodiscard]] endpoint finish() noexcept;
  /// Ends `link_`, if we have one.
  void drop_link() noexcept;

  const worker_source& workers_;
  tcp_socket socket_;
  const duration host_timeout_;
  route way_ = route::tcp;
  ref<worker_state> worker_;
  ref<connection> link_;
  bool link_is_proposed_ = false;  // See pairing_table.

 private:
  task<> write(std::vector<std::byte> bytes) { co_await socket_.write(bytes); }
  task<> until_peer_gives_up();
  task<> until_found_unreachable(std::optional<ip_endpoint> dialled);
  /// Gives `link_` up, and gives it back if it is ours to end.
  [[nodiscard]] ref<connection> take_link() noexcept;

  const ip_endpoint own_end_;
  std::unique_ptr<parting> parting_ = std::make_unique<parting>();  // A shortage may be why we need it.
};

}  // namespace coucx::detail
