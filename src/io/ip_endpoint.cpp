#include "io/ip_endpoint.hpp"

#include <ifaddrs.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "coucx/base/error.hpp"

namespace coucx::detail {
namespace {

constexpr std::array<std::uint8_t, 12> mapped_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

bool is_ipv4(const ip_endpoint& endpoint) {
  return std::equal(mapped_prefix.begin(), mapped_prefix.end(), endpoint.host.begin());
}

struct interface_address {
  std::string name;
  ip_endpoint address;
};

std::vector<interface_address> all_interface_addresses() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) raise_errno("listing the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, ::freeifaddrs);
  std::vector<interface_address> all;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
      if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != family) continue;
      const std::string label = each->ifa_name;  // "eth0:1" is a further address of eth0.
      all.push_back({label.substr(0, label.find(':')), ip_endpoint::of(socket_address(*each->ifa_addr))});
    }
  }
  return all;
}

}  // namespace

ip_endpoint ip_endpoint::of(const socket_address& address) noexcept {
  ip_endpoint made{.port = address.port()};
  const auto* raw = reinterpret_cast<const std::uint8_t*>(address.native_handle());
  if (address.native_handle()->sa_family == AF_INET6) {
    std::copy_n(raw + offsetof(sockaddr_in6, sin6_addr), made.host.size(), made.host.begin());
  } else {
    std::copy_n(raw + offsetof(sockaddr_in, sin_addr), sizeof(in_addr),
                std::ranges::copy(mapped_prefix, made.host.begin()).out);
  }
  return made;
}

socket_address ip_endpoint::to_socket_address() const noexcept {
  if (is_ipv4(*this)) {
    sockaddr_in four{AF_INET, htons(port), {}, {}};
    std::memcpy(&four.sin_addr, &host.at(mapped_prefix.size()), sizeof(in_addr));
    return socket_address(reinterpret_cast<const sockaddr&>(four));
  }
  sockaddr_in6 six{AF_INET6, htons(port), 0, {}, 0};
  std::memcpy(&six.sin6_addr, host.data(), host.size());
  return socket_address(reinterpret_cast<const sockaddr&>(six));
}

std::optional<socket_address> end_of(int fd, decltype(&::getsockname) query) {
  sockaddr_storage address{};
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (query(fd, generic, &size) != 0 || (address.ss_family != AF_INET && address.ss_family != AF_INET6))
    return {};
  return socket_address(*generic);
}

std::string interface_between(const ip_endpoint& local, const ip_endpoint& peer) {
  if (local.host == peer.host || (is_ipv4(local) && local.host.at(mapped_prefix.size()) == IN_LOOPBACKNET))
    return "lo";
  for (const auto& each : all_interface_addresses()) {
    if (each.address.host == local.host) return each.name;
  }
  throw error(std::make_error_code(std::errc::no_such_device),
              "finding the interface of " + local.to_socket_address().host() + " (set UCX_NET_DEVICES)");
}

std::optional<ip_endpoint> first_address_of(const std::string& interface) {
  const auto all = all_interface_addresses();
  const auto found = std::ranges::find(all, interface, &interface_address::name);
  return found != all.end() ? std::optional(found->address) : std::nullopt;
}

}  // namespace coucx::detail
