#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "coucx/io/socket.hpp"

namespace coucx::detail {

/// An address and port in a form that compares, and can be sent. IPv4 addresses are mapped into IPv6.
struct ip_endpoint {
  [[nodiscard]] static ip_endpoint of(const socket_address& address) noexcept;
  [[nodiscard]] socket_address to_socket_address() const noexcept;
  bool operator==(const ip_endpoint&) const = default;

  std::array<std::uint8_t, 16> host{};
  std::uint16_t port = 0;
};

/// `query` is getsockname or getpeername. Gives nothing unless `fd` is a socket for IP.
[[nodiscard]] std::optional<socket_address> end_of(int fd, decltype(&::getsockname) query);

/// The interface that a connection between `local` and `peer` uses here. Throws if none has that address.
[[nodiscard]] std::string interface_between(const ip_endpoint& local, const ip_endpoint& peer);

/// The address that UCX listens on for `interface`: its first, with IPv4 before IPv6.
[[nodiscard]] std::optional<ip_endpoint> first_address_of(const std::string& interface);

}  // namespace coucx::detail
