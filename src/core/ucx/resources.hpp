#pragma once

#include "coucx/core/detail/memory/context_state.hpp"

namespace coucx::detail {

/// Throws errc::no_resources, naming the shortage, unless a worker can be made. UCX's own handling of
/// these is vague at best. `any_fd` is any open descriptor.
void require_room_for_worker(const context_state& context, int any_fd);

/// UCX unlinks a shared-memory file only after filling it, so a process that is killed meanwhile leaves
/// it behind for good. This removes those of our user that no process has open or mapped.
void remove_orphaned_segments(const context_state& context) noexcept;

}  // namespace coucx::detail
