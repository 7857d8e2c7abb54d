#pragma once

#include <atomic>
#include <string_view>
#include <utility>

namespace coucx::detail {

/// An owned file descriptor that a forked child does not inherit. A child that kept our sockets would
/// hide this process's death from its peers, and one that kept our epoll set could edit it.
class descriptor {
 public:
  descriptor() = default;
  /// Takes what the system call `operation` returned, and throws its error if that is negative.
  descriptor(int fd, std::string_view operation);
  descriptor(descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  descriptor& operator=(descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~descriptor();

  [[nodiscard]] int get() const noexcept { return fd_; }
  explicit operator bool() const noexcept { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

/// Tells whether an object was made before a fork by what is now the parent. The child must then leave
/// alone whatever the two share.
class fork_mark {
 public:
  [[nodiscard]] bool inherited() const noexcept {
    return born_ != generation.load(std::memory_order_relaxed);
  }

  /// Forks are counted from the first call of this, or from the first descriptor.
  static void count_forks();

  static inline constinit std::atomic<unsigned> generation = 0;

 private:
  unsigned born_ = generation.load(std::memory_order_relaxed);
};

[[nodiscard]] descriptor make_eventfd();
/// Async-signal-safe.
void raise_eventfd(int fd) noexcept;
/// Also serves a timerfd.
void clear_eventfd(int fd) noexcept;

}  // namespace coucx::detail
