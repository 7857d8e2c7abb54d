#include "coucx/io/detail/descriptor.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <mutex>
#include <unordered_set>

#include "coucx/base/error.hpp"

namespace coucx::detail {
namespace {

struct registry {
  std::mutex mutex;
  std::unordered_set<int> open;
};

registry& owned();

// The numbers stay taken in the child, so the objects that it inherited can still close them.
void disown_in_child() {
  const int placeholder = ::open("/dev/null", O_RDWR | O_CLOEXEC);
  for (const int fd : owned().open) ::dup3(placeholder, fd, O_CLOEXEC);
  ::close(placeholder);
  ++fork_mark::generation;
  owned().mutex.unlock();
}

registry& owned() {
  static registry* const instance = [] {
    ::pthread_atfork([] { owned().mutex.lock(); }, [] { owned().mutex.unlock(); }, disown_in_child);
    return new registry;
  }();
  return *instance;
}

}  // namespace

void fork_mark::count_forks() { owned(); }

descriptor::descriptor(int fd, std::string_view operation) : fd_(fd) {
  if (fd < 0) raise_errno(operation);
  try {
    const std::lock_guard lock(owned().mutex);
    owned().open.insert(fd);
  } catch (const std::bad_alloc&) {
    ::close(fd);
    throw;
  }
}

descriptor::~descriptor() {
  if (fd_ < 0) return;
  const std::lock_guard lock(owned().mutex);
  owned().open.erase(fd_);
  ::close(fd_);
}

descriptor make_eventfd() { return {::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"}; }

void raise_eventfd(int fd) noexcept { ::eventfd_write(fd, 1); }

void clear_eventfd(int fd) noexcept {
  eventfd_t count = 0;
  ::eventfd_read(fd, &count);
}

}  // namespace coucx::detail
