#pragma once

// What the programs that perftest is compared with have in common: its options, its way of choosing the
// number of iterations, and its JSON.

#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace harness {

struct settings {
  std::string test = "tag_lat";
  std::string via = "direct";
  std::string memory = "heap";
  std::string progress = "spin";
  std::size_t size = 8;
  std::size_t outstanding = 1;
  std::size_t peers = 1;
  std::size_t blocks = 1;
  std::string segment;  // For TCP, unless it is empty.
  double seconds = 0.2;
  std::uint64_t iterations = 0;  // If there are any, it runs just those.
  bool on_demand = false;
  std::vector<unsigned> cores{0, 1};

  [[nodiscard]] bool bandwidth() const { return test.ends_with("_bw"); }
  [[nodiscard]] bool is_list() const { return test.ends_with("_list_bw"); }
  /// The memory that each side needs.
  [[nodiscard]] std::size_t extent() const { return is_list() ? 2 * blocks * size : size; }
  [[nodiscard]] std::string family() const { return test.substr(0, test.find('_')); }
};

/// Exits on a bad option.
settings parse(int argc, char** argv);
void pin(unsigned core);

/// One of two processes, with a socket to the other for use between timed runs.
class side {
 public:
  /// Forks. The parent is the client.
  explicit side(const settings& chosen);
  side(const side&) = delete;
  side& operator=(const side&) = delete;
  ~side();

  [[nodiscard]] bool client() const { return child_ != 0; }
  /// Sends `ours`, and gives what the other side sent. `idle` runs while waiting.
  std::vector<std::byte> exchange(std::span<const std::byte> ours,
                                  const std::function<void()>& idle = {}) const;
  /// Gives both sides the client's number.
  std::uint64_t agree(std::uint64_t ours, const std::function<void()>& idle = {}) const;

 private:
  pid_t child_ = 0;
  int socket_ = -1;
};

/// Calls `run` on both sides with growing counts until one takes long enough; the client prints the result.
/// `agree` gives both sides the client's number.
void measure(const settings& chosen, bool client, const std::function<std::uint64_t(std::uint64_t)>& agree,
             const std::function<void(std::uint64_t)>& run);

/// Page-aligned and touched, like perftest's buffers.
class buffer {
 public:
  explicit buffer(std::size_t size) : storage_(size + 8192) {}
  [[nodiscard]] std::byte* data() {
    return storage_.data() + (-reinterpret_cast<std::uintptr_t>(storage_.data()) % 4096);
  }

 private:
  std::vector<std::byte> storage_;
};

void require(bool holds, const char* what);

}  // namespace harness
