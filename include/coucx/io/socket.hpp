#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <string>

namespace coucx {

/// An IPv4 or IPv6 address and port.
/// @ingroup connections
class socket_address {
 public:
  /// No address: an empty host and port 0.
  socket_address() = default;
  /// Copies an IPv4 or IPv6 `sockaddr`.
  explicit socket_address(const sockaddr& address) noexcept;

  /// The numeric host, such as "127.0.0.1" or "::1".
  [[nodiscard]] std::string host() const;
  /// The port.
  [[nodiscard]] std::uint16_t port() const noexcept;
  /// Both, as "127.0.0.1:4000" or "[::1]:4000".
  [[nodiscard]] std::string to_string() const;

  /// The `sockaddr`.
  [[nodiscard]] const sockaddr* native_handle() const noexcept {
    return reinterpret_cast<const sockaddr*>(&storage_);
  }
  /// The length of native_handle().
  [[nodiscard]] socklen_t size() const noexcept;

 private:
  sockaddr_storage storage_{};
};

}  // namespace coucx
