#pragma once

#include <sys/types.h>

#include <chrono>
#include <coucx/coro/task.hpp>
#include <string>
#include <vector>

namespace coucx::testing {

/// A child process, which is killed when this is destroyed or when its parent dies.
class process {
 public:
  /// `environment` holds NAME=value settings on top of ours.
  explicit process(const std::vector<std::string>& command, const std::vector<std::string>& environment = {});
  process(process&& other) noexcept : pid_(std::exchange(other.pid_, 0)) {}
  ~process();

  void signal(int number) const;
  /// Returns once the process has stopped.
  void stop() const;
  [[nodiscard]] bool has_stopped() const;
  /// Gives the exit code, or 128 plus the signal that ended it.
  task<int> wait();
  [[nodiscard]] pid_t pid() const { return pid_; }

 private:
  pid_t pid_ = 0;
};

/// The path of this program.
std::string own_path();
std::size_t open_descriptors();
/// What they refer to, one on each line.
std::string describe_descriptors();
/// Memory in RAM, counting a share of what is mapped more than once.
std::size_t resident_bytes();
/// What the kernel has locked for cards.
std::size_t pinned_bytes();
struct heap_use {
  [[nodiscard]] std::size_t total() const { return small_blocks + large_blocks; }
  std::size_t small_blocks = 0;
  std::size_t large_blocks = 0;  // Those that malloc has mapped one by one.
};
/// Empties the recycler's cache first. Under a sanitizer it gives zeros.
heap_use heap_in_use();
std::size_t files_in_dev_shm();
std::chrono::microseconds cpu_time();
void raise_descriptor_limit();

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool sanitized = true;
#else
inline constexpr bool sanitized = false;
#endif

}  // namespace coucx::testing
