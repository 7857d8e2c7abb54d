#include "coucx/core/detail/memory/shared_segment.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cinttypes>
#include <cstdio>

#include <string>

#include "coucx/base/error.hpp"

namespace coucx::detail {
namespace {

constexpr int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
constexpr std::uint64_t max_size = std::uint64_t{1} << 47;

std::byte* map(int fd, std::size_t length, bool writable) noexcept {
  void* base = ::mmap(nullptr, length, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, 0);
  return base == MAP_FAILED ? nullptr : static_cast<std::byte*>(base);
}

}  // namespace

shared_segment shared_segment::create(std::size_t size, std::uint64_t key) {
  const std::string what = "allocating " + std::to_string(size) + " bytes";
  if (size > max_size) raise(errc::no_resources, what);
  shared_segment segment;
  segment.file_ = descriptor(::memfd_create("coucx", MFD_CLOEXEC | MFD_ALLOW_SEALING), what);
  const int fd = segment.file_.get();
  struct stat file{};
  if (::ftruncate(fd, static_cast<off_t>(header_size + size)) != 0 || ::fcntl(fd, F_ADD_SEALS, seals) != 0 ||
      ::fstat(fd, &file) != 0) {
    raise_errno(what);
  }
  // The kernel charges a memfd only as it is touched. A private mapping asks it up front, as malloc would.
  void* probe =
      ::mmap(nullptr, header_size + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (probe == MAP_FAILED) raise_errno(what);
  ::munmap(probe, header_size + size);

  segment.name_ = {process_id::self(), static_cast<std::uint64_t>(fd), file.st_ino, size, key};
  segment.base_ = map(fd, header_size + size, true);
  if (!segment) raise_errno(what);
  segment.header().store(key, std::memory_order_release);
  return segment;
}

shared_segment shared_segment::attach(const segment_name& name, bool writable) noexcept {
  shared_segment segment;
  if (name.inode == 0 || name.size > max_size || !name.process.is_local()) return segment;
  const auto is_it = [&name](const struct stat& file) {
    return S_ISREG(file.st_mode) && file.st_nlink == 0 && file.st_ino == name.inode &&
           static_cast<std::uint64_t>(file.st_size) == header_size + name.size;
  };
  std::array<char, 48> path{};
  std::snprintf(path.data(), path.size(), "/proc/%" PRIu32 "/fd/%" PRIu64, name.process.pid, name.fd);
  struct stat file{};
  // Look before opening: the number may by now name a device or a pipe.
  if (::stat(path.data(), &file) != 0 || !is_it(file)) return segment;
  const int fd = ::open(path.data(), (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (fd < 0) return segment;
  if (::fstat(fd, &file) == 0 && is_it(file) && (::fcntl(fd, F_GET_SEALS) & seals) == seals) {
    segment.name_ = name;
    segment.base_ = map(fd, header_size + name.size, writable);
  }
  ::close(fd);
  return segment;
}

shared_segment::~shared_segment() {
  if (base_ == nullptr) return;
  if (file_ && !origin_.inherited()) {
    revoke();
    // Frees the pages even while peers still map them.
    if (!keeps_pages_)
      ::fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, header_size,
                  static_cast<off_t>(name_.size));
  }
  ::munmap(base_, header_size + name_.size);
}

void shared_segment::revoke() noexcept {
  if (base_ == nullptr || !file_ || origin_.inherited()) return;
  header().store(0, std::memory_order_relaxed);
  // The owner may now reuse what it had lent. On a weakly ordered processor, no store of its own holds back
  // later ones.
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

void shared_segment::swap(shared_segment& other) noexcept {
  std::swap(base_, other.base_);
  std::swap(name_, other.name_);
  std::swap(file_, other.file_);
  std::swap(origin_, other.origin_);
  std::swap(keeps_pages_, other.keeps_pages_);
}

}  // namespace coucx::detail
