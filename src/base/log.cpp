#include "coucx/base/log.hpp"

#include <atomic>
#include <mutex>

#include "coucx/base/error.hpp"

namespace coucx {
namespace {

struct guarded_sink {
  std::mutex mutex;
  log_sink sink;
};

// Never destroyed, because UCX logs while the process exits.
guarded_sink& installed() {
  static auto* const instance = new guarded_sink;
  return *instance;
}

constinit std::atomic<bool> ucx_log_kept = false;

}  // namespace

void set_log_sink(log_sink sink) {
  const std::lock_guard lock(installed().mutex);
  installed().sink.swap(sink);
}

void keep_ucx_log() noexcept { ucx_log_kept = true; }

bool detail::ucx_log_is_kept() noexcept { return ucx_log_kept; }

void detail::log(log_level level, std::string_view message) noexcept try {
  const std::lock_guard lock(installed().mutex);
  if (installed().sink) installed().sink(level, printable(message));
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the message is all that is lost
}

void detail::log(log_level level, std::initializer_list<std::string_view> parts) noexcept try {
  std::string message;
  for (const std::string_view part : parts) message += part;
  log(level, message);
} catch (const std::bad_alloc&) {
  log(level, *parts.begin());
}

}  // namespace coucx
