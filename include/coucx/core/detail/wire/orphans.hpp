#pragma once

#include "coucx/base/detail/list.hpp"
#include "coucx/core/detail/memory/region.hpp"
#include "coucx/core/detail/ucx/request_room.hpp"

namespace coucx::detail {

/// The registrations of abandoned requests, which UCX looks at when it cleans those up. They must outlive its
/// worker.
class orphans {
 public:
  orphans() = default;
  orphans(const orphans&) = delete;
  orphans& operator=(const orphans&) = delete;
  ~orphans() {
    while (!all_.empty()) delete &all_.pop_front();
  }

  /// Keeps `memory` until `request` calls back, or else to the end. Tells whether it will do the former.
  [[nodiscard]] bool keep(region::pin memory, void* request) noexcept {
    const region* kept = memory.release();  // If it cannot be listed, a leak is the lesser harm.
    auto* made = new (std::nothrow) orphan;
    if (made == nullptr) return false;
    made->memory.reset(kept);
    all_.push_back(*made);
    if (request != nullptr) room_in(request) = made;
    return request != nullptr;
  }

  /// For a callback, before it looks at its argument. If `request` was abandoned, frees it and gives true.
  [[nodiscard]] static bool bury(void* request) noexcept {
    if (room_in(request) == nullptr) [[likely]]
      return false;
    delete static_cast<orphan*>(std::exchange(room_in(request), nullptr));
    ucp_request_free(request);
    return true;
  }

 private:
  struct orphan : list_hook<> {
    region::pin memory;
  };

  list<orphan> all_;
};

}  // namespace coucx::detail
