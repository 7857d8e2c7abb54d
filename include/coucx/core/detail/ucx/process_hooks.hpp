#pragma once

namespace coucx::detail {

/// Set when UCX logs that a memory pool could not grow. Over shared memory it then drops messages
/// without any other report, so whoever polled must fail the connection.
inline constinit thread_local bool ucx_pool_exhausted = false;

/// Routes UCX's log to our sink, gives back the signals that loading UCX took, keeps its descriptors from
/// other programs, and lets the process exit while threads use it. Only the first call acts.
void install_process_hooks();

}  // namespace coucx::detail
