#include "core/ucx/close_on_exec.hpp"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <string_view>

#include "core/ucx/loaded_library.hpp"

namespace coucx::detail {

namespace {

int open_socket_for_ucx(int domain, int type, int protocol) {
  return ::socket(domain, type | SOCK_CLOEXEC, protocol);
}
int accept_for_ucx(int fd, sockaddr* peer, socklen_t* size) {
  return ::accept4(fd, peer, size, SOCK_CLOEXEC);
}
int open_epoll_for_ucx(int /*size*/) { return ::epoll_create1(EPOLL_CLOEXEC); }
int open_eventfd_for_ucx(unsigned count, int flags) { return ::eventfd(count, flags | EFD_CLOEXEC); }
int open_timer_for_ucx(int clock, int flags) { return ::timerfd_create(clock, flags | TFD_CLOEXEC); }
int open_file_for_ucx(const char* path, int flags, mode_t mode) {
  return ::open(path, flags | O_CLOEXEC, mode);
}
int open_pipe_for_ucx(int* ends) { return ::pipe2(ends, O_CLOEXEC); }

void* replacement_for(std::string_view function) noexcept {
  if (function == "socket") return reinterpret_cast<void*>(open_socket_for_ucx);
  if (function == "accept") return reinterpret_cast<void*>(accept_for_ucx);
  if (function == "epoll_create") return reinterpret_cast<void*>(open_epoll_for_ucx);
  if (function == "eventfd") return reinterpret_cast<void*>(open_eventfd_for_ucx);
  if (function == "timerfd_create") return reinterpret_cast<void*>(open_timer_for_ucx);
  if (function == "open") return reinterpret_cast<void*>(open_file_for_ucx);
  return function == "pipe" ? reinterpret_cast<void*>(open_pipe_for_ucx) : nullptr;
}

}  // namespace

void make_ucx_close_on_exec() noexcept {
  for_each_ucx_library([](const loaded_library& library) { library.redirect_imports(replacement_for); });
}

}  // namespace coucx::detail
