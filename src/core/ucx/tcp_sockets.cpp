#include "core/ucx/tcp_sockets.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <fstream>
#include <string>
#include <vector>

#include "core/ucx/endpoint_calls.hpp"

namespace coucx::detail {
namespace {

struct epoll_entry {
  int fd = -1;
  std::uintptr_t data = 0;
};

/// Empty unless `epoll` is one. The kernel prints each as "tfd: 5 events: 19 data: 7f2a31d1f258 ...".
std::vector<epoll_entry> entries_of(int epoll) {
  std::ifstream words("/proc/self/fdinfo/" + std::to_string(epoll));
  std::vector<epoll_entry> entries;
  for (std::string word; words >> word;) {
    if (word == "tfd:") words >> std::dec >> entries.emplace_back().fd;
    if (word == "data:" && !entries.empty()) words >> std::hex >> entries.back().data;
  }
  return entries;
}

}  // namespace

void sever(int socket) noexcept {
  ::shutdown(socket, SHUT_RDWR);
  ::recv(socket, nullptr, INT_MAX, MSG_TRUNC | MSG_DONTWAIT);
}

// UCX does not tell which sockets are an endpoint's. But each TCP interface has an epoll set, which labels a
// socket with the address of its lane.
void sever_sockets_of(ucp_ep_h endpoint, int worker_fd) {
  const auto words = std::bit_cast<std::array<std::uintptr_t, 8>>(head_of(endpoint));
  for (const epoll_entry& interface : entries_of(worker_fd)) {
    for (const epoll_entry& socket : entries_of(interface.fd)) {
      if (socket.data != 0 && std::ranges::count(words, socket.data) != 0) sever(socket.fd);
    }
  }
}

}  // namespace coucx::detail
