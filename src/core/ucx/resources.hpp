#pragma once

#include "coucx/core/detail/ucx/transport_context.hpp"

namespace coucx::detail {

/// Whether `count` descriptors are free, besides those that are reserved.
[[nodiscard]] bool has_free_descriptors(std::size_t count) noexcept;

/// Keeps other parts of coucx from counting on descriptors that UCX is about to need. If UCX fails to accept
/// a TCP connection, it stops listening for good.
class descriptor_reservation {
 public:
  /// Throws errc::no_resources, saying that it was for `what`, unless they and a few more are free.
  descriptor_reservation(std::size_t count, std::string_view what);
  descriptor_reservation(const descriptor_reservation&) = delete;
  descriptor_reservation& operator=(const descriptor_reservation&) = delete;
  ~descriptor_reservation();

  /// What is left for the rest of the program, and for UCX's rare needs.
  static constexpr std::size_t margin = 12;

 private:
  std::size_t count_;
};

/// Throws errc::no_resources, naming the shortage, unless a worker can be made. UCX's own handling of
/// these is vague at best.
void require_room_for_worker(const transport_context& context);

/// UCX unlinks a shared-memory file only after filling it, so a process that is killed meanwhile leaves
/// it behind for good. This removes those of our user that no process has open or mapped.
void remove_orphaned_segments(const transport_context& context) noexcept;

}  // namespace coucx::detail
