#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coucx/base/buffer.hpp"
#include "coucx/coro/task.hpp"
#include "coucx/io/detail/reactor.hpp"
#include "coucx/io/socket.hpp"

namespace coucx::detail {

/// Blocks on a host name. IPv4 comes first, so that both ends of "localhost" agree.
[[nodiscard]] std::vector<socket_address> resolve_now(const std::string& host, std::uint16_t port);
/// Looks a host name up on another thread. Cancelling it is harmless.
task<std::vector<socket_address>> resolve(std::string host, std::uint16_t port);

/// Waits until `fd` reports one of the epoll `events`. One coroutine at a time may wait on a descriptor.
task<> until_ready(int fd, std::uint32_t events, std::string what);

/// A non-blocking TCP socket.
class tcp_socket {
 public:
  static task<tcp_socket> connect(std::string host, std::uint16_t port);
  static task<tcp_socket> connect(socket_address address);
  static tcp_socket listen(const std::string& host, std::uint16_t port, bool share_port);

  /// Gives nothing if no client is waiting.
  [[nodiscard]] std::optional<tcp_socket> try_accept() const;
  /// Throws errc::peer_lost if the stream ends first.
  task<> read(mutable_buffer into);
  task<> write(const_buffer bytes);

  /// Sends a few bytes before a close, without waiting or reporting failure.
  void send_last(const_buffer bytes) const noexcept;
  /// Ends a read() that is waiting.
  void hang_up() const noexcept { ::shutdown(fd(), SHUT_RD); }
  /// For a new owner to take.
  [[nodiscard]] descriptor& owned() noexcept { return fd_; }

  /// Makes the socket fail within about `limit` of the other host going silent.
  void detect_silence(duration limit);

  [[nodiscard]] int fd() const noexcept { return fd_.get(); }
  /// The other end; for a listening socket, its own.
  [[nodiscard]] const socket_address& address() const noexcept { return address_; }
  [[nodiscard]] socket_address local_address() const;

 private:
  tcp_socket(descriptor fd, const socket_address& address) : fd_(std::move(fd)), address_(address) {}

  descriptor fd_;
  socket_address address_;
};

}  // namespace coucx::detail
