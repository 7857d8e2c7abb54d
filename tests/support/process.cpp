#include "process.hpp"

#include <malloc.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <coucx/io/timer.hpp>
#include <csignal>
#include <filesystem>
#include <fstream>

namespace coucx::testing {
namespace {

std::size_t entries_in(const char* directory) {
  return static_cast<std::size_t>(std::distance(std::filesystem::directory_iterator(directory), {}));
}

/// Finds a line such as "Pss: 12 kB".
std::size_t bytes_in(const char* file, std::string_view label) {
  std::ifstream text(file);
  std::size_t kibibytes = 0;
  for (std::string word; text >> word && word != label;) {
  }
  text >> kibibytes;
  return kibibytes << 10;
}

}  // namespace

process::process(const std::vector<std::string>& command, const std::vector<std::string>& environment) {
  std::vector<char*> arguments;
  std::vector<char*> variables;
  arguments.reserve(command.size() + 1);
  variables.reserve(environment.size());
  for (const auto& each : command) arguments.push_back(const_cast<char*>(each.c_str()));
  for (const auto& each : environment) variables.push_back(const_cast<char*>(each.c_str()));
  for (char** each = environ; *each != nullptr; ++each) variables.push_back(*each);
  arguments.push_back(nullptr);
  variables.push_back(nullptr);
  pid_ = ::fork();
  if (pid_ < 0) detail::raise_errno("fork");
  if (pid_ > 0) return;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::execvpe(arguments[0], arguments.data(), variables.data());
  ::_exit(127);
}

process::~process() {
  if (pid_ <= 0) return;
  ::kill(pid_, SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

void process::signal(int number) const {
  if (pid_ > 0) ::kill(pid_, number);
}

void process::stop() const {
  signal(SIGSTOP);
  siginfo_t info{};
  ::waitid(P_PID, static_cast<id_t>(pid_), &info, WSTOPPED | WEXITED | WNOWAIT);
}

bool process::has_stopped() const {
  siginfo_t info{};
  ::waitid(P_PID, static_cast<id_t>(pid_), &info, WSTOPPED | WNOHANG | WNOWAIT);
  return info.si_pid != 0;
}

task<int> process::wait() {
  int status = 0;
  while (::waitpid(pid_, &status, WNOHANG) == 0) co_await sleep_for(std::chrono::milliseconds(1));
  pid_ = 0;
  co_return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

std::string own_path() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::string describe_descriptors() {
  std::string lines;
  std::error_code gone;
  for (const auto& each : std::filesystem::directory_iterator("/proc/self/fd"))
    lines += std::filesystem::read_symlink(each, gone).string() + '\n';
  return lines;
}

std::size_t open_descriptors() { return entries_in("/proc/self/fd"); }

std::size_t files_in_dev_shm() { return entries_in("/dev/shm"); }

std::size_t resident_bytes() { return bytes_in("/proc/self/smaps_rollup", "Pss:"); }

std::size_t pinned_bytes() { return bytes_in("/proc/self/status", "VmPin:"); }

heap_use heap_in_use() {
  if (sanitized) return {};
  detail::recycler::free_all();
  const auto info = ::mallinfo2();
  return {info.uordblks, info.hblkhd};
}

std::chrono::microseconds cpu_time() {
  timespec used{};
  ::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return std::chrono::seconds(used.tv_sec) + std::chrono::microseconds(used.tv_nsec / 1000);
}

void raise_descriptor_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace coucx::testing
