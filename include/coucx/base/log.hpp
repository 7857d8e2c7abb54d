#pragma once

#include <functional>
#include <string_view>

namespace coucx {

/// How serious a log message is.
/// @ingroup errors
enum class log_level {
  info,     ///< An expected event, such as a handshake that a stranger failed.
  warning,  ///< Something that deserves a look.
  error,    ///< A failure that UCX reported.
};

/// Receives log messages, from any thread but one at a time. It must not throw or call into coucx.
/// @ingroup errors
using log_sink = std::function<void(log_level, std::string_view)>;

/// Sends the messages of coucx and UCX to `sink`. With an empty sink, the default, nothing is printed.
/// UCX has one log for the whole process, which goes there from the first config or context on. It stays as
/// it was if `UCX_LOG_LEVEL` or `UCX_LOG_FILE` is set, if the program has pushed a log handler of its own by
/// then, or after keep_ucx_log().
/// @ingroup errors
void set_log_sink(log_sink sink);

/// For a program that also uses UCX itself: leaves UCX's log to UCX, from now on. Thread-safe.
/// @ingroup errors
void keep_ucx_log() noexcept;

namespace detail {
void log(log_level level, std::string_view message) noexcept;
void log(log_level level, std::initializer_list<std::string_view> parts) noexcept;
[[nodiscard]] bool ucx_log_is_kept() noexcept;
}  // namespace detail
}  // namespace coucx
