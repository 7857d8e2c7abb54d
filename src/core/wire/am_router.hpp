#pragma once

#include <array>

#include "coucx/core/detail/wire/polled_worker.hpp"

namespace coucx::detail {

/// UCX's handlers for a worker's active messages. They pass each to its sender's link, or to the worker's
/// inbox.
class am_router {
 public:
  explicit am_router(polled_worker& worker);
  am_router(const am_router&) = delete;
  am_router& operator=(const am_router&) = delete;

  /// What UCX passes to the handler of one id.
  struct target {
    polled_worker* worker;
    am_id id;
  };

 private:
  std::array<target, am_id_count> targets_;
};

}  // namespace coucx::detail
