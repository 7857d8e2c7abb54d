#include "coucx/core/detail/memory/process_id.hpp"

#include <sys/random.h>
#include <sys/stat.h>
#include <ucs/algorithm/crc.h>
#include <unistd.h>

#include <fstream>
#include <string>

#include "coucx/base/error.hpp"

namespace coucx::detail {

std::uint64_t random_id() {
  std::uint64_t id = 0;
  while (id == 0) {
    if (::getentropy(&id, sizeof(id)) != 0) raise_errno("getentropy");
  }
  return id;
}

process_id process_id::self() { return {own_host(), static_cast<std::uint32_t>(::getpid())}; }

std::uint32_t process_id::own_host() {
  static const std::uint32_t host = [] {
    std::string boot;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
    struct stat pids{};
    // Without /proc no other process can be reached, so count as a host of our own.
    if (boot.empty() || ::stat("/proc/self/ns/pid", &pids) != 0)
      return static_cast<std::uint32_t>(random_id());
    boot += std::to_string(pids.st_ino);
    return ucs_crc32(0, boot.data(), boot.size());
  }();
  return host;
}

}  // namespace coucx::detail
