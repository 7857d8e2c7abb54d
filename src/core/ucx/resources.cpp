#include "core/ucx/resources.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <csignal>
#include <ctime>
#include <span>

#include "coucx/base/error.hpp"

namespace coucx::detail {

namespace {

constinit std::atomic<std::size_t> reserved_descriptors = 0;

}  // namespace

// This only looks. Trying to open them would take them from UCX's thread for a moment. The kernel hands out
// the lowest numbers first, so the search starts from the top.
bool has_free_descriptors(std::size_t count) noexcept {
  const std::size_t wanted = count + reserved_descriptors;
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  std::size_t found = 0;
  std::array<pollfd, 256> batch;
  for (int next = static_cast<int>(std::min<rlim_t>(limit.rlim_cur, INT_MAX)); found < wanted && next > 0;) {
    const auto asked =
        std::span(batch).first(std::min({batch.size(), static_cast<std::size_t>(next), wanted + 32}));
    for (pollfd& each : asked) each = {--next, 0, 0};
    ::poll(asked.data(), asked.size(), 0);
    found += static_cast<std::size_t>(std::ranges::count(asked, POLLNVAL, &pollfd::revents));
  }
  return found >= wanted;
}

descriptor_reservation::descriptor_reservation(std::size_t count, std::string_view what) : count_(count) {
  if (!has_free_descriptors(count + margin))
    raise(errc::no_resources, std::string(what) + " (too few file descriptors are left; see ulimit -n)");
  reserved_descriptors += count;
}

descriptor_reservation::~descriptor_reservation() { reserved_descriptors -= count_; }

void require_room_for_worker(const transport_context& context) {
  const descriptor_reservation trial(9 + (3 * context.resources.size()), "making a worker");
  remove_orphaned_segments(context);
  struct statvfs space{};
  if (context.shm_directory.empty() || ::statvfs(context.shm_directory.c_str(), &space) != 0) return;
  if (space.f_blocks > 0 && space.f_bavail * space.f_frsize < (std::size_t{2} << 20)) {
    raise(errc::no_resources,
          "making a worker (" + context.shm_directory +
              " has less than 2 MiB free; enlarge it, or set UCX_TLS=^sm to use the network)");
  }
}

void remove_orphaned_segments(const transport_context& context) noexcept {
  DIR* directory = context.shm_directory.empty() ? nullptr : ::opendir(context.shm_directory.c_str());
  if (directory == nullptr) return;
  while (const dirent* entry = ::readdir(directory)) {
    if (!std::string_view(entry->d_name).starts_with("ucx_shm_posix_")) continue;
    struct stat file{};
    if (::fstatat(::dirfd(directory), entry->d_name, &file, AT_SYMLINK_NOFOLLOW) != 0) continue;
    // A new and empty one may be in the middle of being created.
    const bool settled = file.st_size > 0 || std::time(nullptr) > file.st_ctime + 1;
    if (!S_ISREG(file.st_mode) || file.st_uid != ::geteuid() || !settled) continue;
    const int fd =
        ::openat(::dirfd(directory), entry->d_name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0) continue;
    // The kernel grants this lease only to a file's sole user. Should another appear, it signals the
    // holder, so choose a signal that is ignored by default.
    if (::fcntl(fd, F_SETSIG, SIGURG) == 0 && ::fcntl(fd, F_SETLEASE, F_WRLCK) == 0) {
      ::unlinkat(::dirfd(directory), entry->d_name, 0);
    }
    ::close(fd);
  }
  ::closedir(directory);
}

}  // namespace coucx::detail
