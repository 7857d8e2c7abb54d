#include "coucx/core/detail/ucx/process_hooks.hpp"

#include <dlfcn.h>
#include <sys/stat.h>
#include <ucs/debug/debug.h>
#include <ucs/debug/log_def.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "core/ucx/close_on_exec.hpp"
#include "core/ucx/loaded_library.hpp"
#include "core/ucx/version.hpp"
#include "coucx/base/log.hpp"
#include "coucx/io/detail/descriptor.hpp"

namespace coucx::detail {
namespace {

constinit std::atomic<bool> hides_errors = false;

bool user_set(const char* variable) noexcept { return std::getenv(variable) != nullptr; }

ucs_log_func_rc_t on_ucx_log(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                             ucs_log_level_t level, const ucs_log_component_config_t* /*component*/,
                             const char* format, va_list arguments) {
  const std::string_view pattern(format);
  if (pattern.starts_with("Failed to allocate memory pool")) ucx_pool_exhausted = true;
  if (level == UCS_LOG_LEVEL_ERROR && hides_errors) return UCS_LOG_FUNC_RC_STOP;
  // Old versions say this of settings for a transport that is not in use. We check names ourselves.
  if (pattern.starts_with("invalid configuration%s")) return UCS_LOG_FUNC_RC_STOP;
  const bool warns_of_fork = pattern.starts_with("IB: ibv_fork_init() was disabled") ||
                             pattern.starts_with("IB: data corruption might occur when using registered");
  if (warns_of_fork && ucx::hides_pages_needlessly()) return UCS_LOG_FUNC_RC_STOP;
  if (ucx_log_is_kept() || level == UCS_LOG_LEVEL_FATAL || level == UCS_LOG_LEVEL_PRINT)
    return UCS_LOG_FUNC_RC_CONTINUE;

  std::array<char, 1024> text{};
  std::vsnprintf(text.data(), text.size(), format, arguments);  // NOLINT(clang-diagnostic-format-nonliteral)
  const log_level milder = level == UCS_LOG_LEVEL_WARN ? log_level::warning : log_level::info;
  log(level == UCS_LOG_LEVEL_ERROR ? log_level::error : milder, text.data());
  return UCS_LOG_FUNC_RC_STOP;
}

const void* library_of(const void* address) noexcept {
  Dl_info found{};
  return ::dladdr(address, &found) != 0 ? found.dli_fbase : nullptr;
}

// UCX puts back the action that it found when it was loaded, even over one that the program has set since.
void give_back(int signal) noexcept {
  struct sigaction current{};
  ::sigaction(signal, nullptr, &current);
  if (library_of(reinterpret_cast<const void*>(current.sa_handler)) == library_of(ucs_status_string(UCS_OK)))
    ucs_debug_disable_signal(signal);
}

// UCX's destructors free its tables and unload its transports under any thread that is still using them.
void spare_other_threads() noexcept {
  constexpr nlink_t links_with_one_thread = 3;
  struct stat threads{};
  if (::stat("/proc/self/task", &threads) == 0 && threads.st_nlink <= links_with_one_thread) return;
  for_each_ucx_library([](const loaded_library& library) { library.disable_destructors(); });
}

void install() noexcept {
  std::atexit(spare_other_threads);
  // UCX starts with one handler, which prints.
  if (user_set("UCX_LOG_LEVEL") || user_set("UCX_LOG_FILE") || ucs_log_num_handlers() > 1) keep_ucx_log();
  ucs_log_push_handler(on_ucx_log);
  // UCX reports that shared memory has run out only by logging an error.
  auto& level = ucs_global_opts.log_component.log_level;
  hides_errors = level < UCS_LOG_LEVEL_ERROR;
  level = std::max(level, UCS_LOG_LEVEL_ERROR);
  make_ucx_close_on_exec();
  if (!user_set("UCX_DEBUG_SIGNO")) give_back(SIGHUP);
  if (user_set("UCX_HANDLE_ERRORS") || user_set("UCX_ERROR_SIGNALS") || ucs_global_opts.handle_errors == 0)
    return;
  for (const int signal : {SIGILL, SIGSEGV, SIGBUS, SIGFPE}) give_back(signal);
}

}  // namespace

void install_process_hooks() {
  static std::once_flag installed;
  std::call_once(installed, install);
  fork_mark::count_forks();
}

}  // namespace coucx::detail
