#include "coucx/io/socket.hpp"

#include <netdb.h>
#include <netinet/in.h>

#include <array>
#include <cstddef>
#include <cstring>

namespace coucx {

socket_address::socket_address(const sockaddr& address) noexcept {
  storage_.ss_family = address.sa_family;
  std::memcpy(&storage_, &address, size());
}

socklen_t socket_address::size() const noexcept {
  return storage_.ss_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
}

std::string socket_address::host() const {
  std::array<char, NI_MAXHOST> text{};
  ::getnameinfo(native_handle(), size(), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::uint16_t socket_address::port() const noexcept {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  sockaddr_in address{};
  std::memcpy(&address, &storage_, sizeof(address));
  return ntohs(address.sin_port);
}

std::string socket_address::to_string() const {
  return (storage_.ss_family == AF_INET6 ? '[' + host() + ']' : host()) + ':' + std::to_string(port());
}

}  // namespace coucx
