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
    auto* made = new (std::nothrow) orphan;
    if (made != nullptr) {
      made->memory = std::move(memory);
      all_.push_back(*made);
    }
    // One that cannot be listed leaks if UCX never calls back, which is the lesser harm.
    const request_room room{made, memory.release()};
    if (request != nullptr) room_in(request) = room;
    return request != nullptr;
  }

  /// For a callback, before it looks at its argument. If `request` was abandoned, frees it and gives true.
  [[nodiscard]] static bool bury(void* request) noexcept {
    if (room_in(request) == request_room()) [[likely]]
      return false;
    const request_room room = std::exchange(room_in(request), {});
    delete static_cast<orphan*>(room.listed);
    const region::pin unlisted(static_cast<const region*>(room.unlisted));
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
