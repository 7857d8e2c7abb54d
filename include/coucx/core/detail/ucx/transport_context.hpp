#pragma once

#include <string>
#include <vector>

#include "coucx/core/detail/ucx/handles.hpp"
#include "coucx/core/detail/ucx/hardware.hpp"
#include "coucx/core/detail/ucx/settings.hpp"

namespace coucx::detail {

/// What a UCP context is for. A worker opens every transport of its context, with the context's settings, so
/// each kind of worker needs a context of its own.
enum class context_kind : std::uint8_t {
  general,    // Every transport, for explicit workers with many peers, and for all workers under shared fate.
  one_peer,   // The same, with failure handling over shared memory.
  same_host,  // Only shared memory.
  rdma,       // Only RDMA, on every device.
  tcp,        // Only TCP.
  device_copy,  // Nothing that leaves the process.
};

struct context_purpose {
  context_kind kind = context_kind::general;
  std::string interface{};  // For TCP, unless the user has named the devices.
  bool wide = false;        // See wide_tcp_segment.

  bool operator==(const context_purpose&) const = default;
};

/// One UCP context, and what its workers need to know of it.
struct transport_context {
  context_purpose purpose;
  context_handle native;
  transport_settings settings;
  std::vector<transport_resource> resources;
  hardware needs;
  std::size_t self_registered = SIZE_MAX;          // See least_self_registered().
  std::size_t eager_below = rendezvous_threshold;  // From this size on, every message goes by rendezvous.
  bool shares_memory = true;  // Not if that would go without the failure handling that the context needs.
  std::string shm_directory;  // Empty unless workers keep their queues in files.
};

}  // namespace coucx::detail
