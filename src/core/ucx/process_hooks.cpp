#include "coucx/core/detail/ucx/process_hooks.hpp"

#include <ucs/debug/debug.h>
#include <ucs/debug/log_def.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "coucx/base/log.hpp"

namespace coucx::detail {
namespace {

bool user_set(const char* variable) noexcept { return std::getenv(variable) != nullptr; }

ucs_log_func_rc_t on_ucx_log(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                             ucs_log_level_t level, const ucs_log_component_config_t* /*component*/,
                             const char* format, va_list arguments) {
  static const bool ucx_prints = user_set("UCX_LOG_LEVEL") || user_set("UCX_LOG_FILE");
  const std::string_view pattern(format);
  if (pattern.starts_with("Failed to allocate memory pool")) ucx_pool_exhausted = true;
  // Old versions say this of settings for a transport that is not in use. We check names ourselves.
  if (pattern.starts_with("invalid configuration%s")) return UCS_LOG_FUNC_RC_STOP;
  if (ucx_prints || level == UCS_LOG_LEVEL_FATAL || level == UCS_LOG_LEVEL_PRINT)
    return UCS_LOG_FUNC_RC_CONTINUE;

  std::array<char, 1024> text{};
  std::vsnprintf(text.data(), text.size(), format, arguments);  // NOLINT(clang-diagnostic-format-nonliteral)
  const log_level milder = level == UCS_LOG_LEVEL_WARN ? log_level::warning : log_level::info;
  log(level == UCS_LOG_LEVEL_ERROR ? log_level::error : milder, text.data());
  return UCS_LOG_FUNC_RC_STOP;
}

}  // namespace

void install_process_hooks() noexcept {
  ucs_log_push_handler(on_ucx_log);
  if (!user_set("UCX_DEBUG_SIGNO")) ucs_debug_disable_signal(SIGHUP);
  if (user_set("UCX_HANDLE_ERRORS") || user_set("UCX_ERROR_SIGNALS") || ucs_global_opts.handle_errors == 0)
    return;
  for (const int signal : {SIGILL, SIGSEGV, SIGBUS, SIGFPE}) ucs_debug_disable_signal(signal);
}

}  // namespace coucx::detail
