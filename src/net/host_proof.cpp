#include "net/host_proof.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <string>

namespace coucx::detail {
namespace {

/// Zero if there is no such file, or we may not look.
std::uint64_t inode_of(const std::string& path) {
  struct stat file{};
  return ::stat(path.c_str(), &file) == 0 ? file.st_ino : 0;
}

std::uint64_t inode_of(process_id process, std::uint32_t fd) {
  return inode_of("/proc/" + std::to_string(process.pid) + "/fd/" + std::to_string(fd));
}

}  // namespace

host_proof host_proof::of(int fd) {
  host_proof own{.process = process_id::self(), .user = ::geteuid(), .fd = static_cast<std::uint32_t>(fd)};
  own.inode = inode_of(own.process, own.fd);
  own.network_namespace = inode_of("/proc/thread-self/ns/net");
  own.ipc_namespace = inode_of("/proc/thread-self/ns/ipc");
  return own;
}

bool host_proof::holds(int any_fd) const {
  if (!process.is_local()) return false;
  const host_proof own = of(any_fd);
  return user == own.user && network_namespace == own.network_namespace &&
         ipc_namespace == own.ipc_namespace && inode != 0 && inode_of(process, fd) == inode;
}

}  // namespace coucx::detail
