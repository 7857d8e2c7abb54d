#include "coucx/base/log.hpp"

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

}  // namespace

void set_log_sink(log_sink sink) {
  const std::lock_guard lock(installed().mutex);
  installed().sink.swap(sink);
}

void detail::log(log_level level, std::string_view message) noexcept {
  const std::lock_guard lock(installed().mutex);
  if (installed().sink) installed().sink(level, printable(message));
}

}  // namespace coucx
