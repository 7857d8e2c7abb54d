#include "core/ucx/resources.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <ctime>

namespace coucx::detail {

void require_room_for_worker(const context_state& context, int any_fd) {
  try {
    std::array<descriptor, 24> trial;
    for (descriptor& each : trial) each = descriptor(::fcntl(any_fd, F_DUPFD_CLOEXEC, 0), "dup");
  } catch (const error&) {
    raise(errc::no_resources, "making a worker (too few file descriptors are left; see ulimit -n)");
  }
  remove_orphaned_segments(context);
  struct statvfs space{};
  if (context.shm_directory.empty() || ::statvfs(context.shm_directory.c_str(), &space) != 0) return;
  if (space.f_blocks > 0 && space.f_bavail * space.f_frsize < (std::size_t{2} << 20)) {
    raise(errc::no_resources,
          "making a worker (" + context.shm_directory +
              " has less than 2 MiB free; enlarge it, or set UCX_TLS=^sm to use the network)");
  }
}

void remove_orphaned_segments(const context_state& context) noexcept {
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
