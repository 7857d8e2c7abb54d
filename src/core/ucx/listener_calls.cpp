#include "core/ucx/listener_calls.hpp"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <ucs/async/async_fwd.h>

#include <filesystem>
#include <latch>

#include "core/ucx/tcp_sockets.hpp"
#include "coucx/core/detail/ucx/status.hpp"
#include "coucx/io/detail/descriptor.hpp"
#include "io/ip_endpoint.hpp"

namespace coucx::detail {
namespace {

/// Holds up the thread on which UCX accepts clients and reads their requests.
class async_thread_pause {
 public:
  async_thread_pause() {
    check(ucs_async_set_event_handler(UCS_ASYNC_MODE_THREAD_MUTEX, signal_.get(), UCS_EVENT_SET_EVREAD, hold,
                                      this, nullptr),
          "pausing UCX's thread");
    raise_eventfd(signal_.get());
    paused_.wait();
  }
  async_thread_pause(const async_thread_pause&) = delete;
  async_thread_pause& operator=(const async_thread_pause&) = delete;
  ~async_thread_pause() {
    resumed_.count_down();
    ucs_async_remove_handler(signal_.get(), 1);
  }

 private:
  static void hold(int fd, ucs_event_set_types_t /*events*/, void* pointer) noexcept {
    auto& self = *static_cast<async_thread_pause*>(pointer);
    clear_eventfd(fd);
    self.paused_.count_down();
    self.resumed_.wait();
  }

  const descriptor signal_ = make_eventfd();
  std::latch paused_{1};
  std::latch resumed_{1};
};

bool came_through(int fd, const socket_address& listening) {
  const auto own = end_of(fd, ::getsockname);
  const bool any_host = listening.host() == "0.0.0.0" || listening.host() == "::";
  return own && own->port() == listening.port() &&
         (any_host || ip_endpoint::of(*own) == ip_endpoint::of(listening));
}

bool has_never_sent(int fd) {
  tcp_info info{};
  socklen_t size = sizeof(info);
  return ::getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 && info.tcpi_data_segs_out == 0;
}

}  // namespace

socket_address address_of(ucp_listener_h listener) {
  ucp_listener_attr_t attributes{};
  attributes.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR;
  check(ucp_listener_query(listener, &attributes), "ucp_listener_query");
  return socket_address(*reinterpret_cast<const sockaddr*>(&attributes.sockaddr));
}

void destroy_listener(listener_handle listener,
                      const std::function<bool(const socket_address&)>& is_accepted) {
  const socket_address listening = address_of(listener.get());
  const async_thread_pause pause;
  listener.reset();
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int fd = std::stoi(entry.path().filename());
    if (!came_through(fd, listening) || !has_never_sent(fd)) continue;
    const auto client = end_of(fd, ::getpeername);
    if (!client || !is_accepted(*client)) sever(fd);
  }
}

}  // namespace coucx::detail
