#pragma once

namespace coucx::detail {

/// Makes the descriptors that UCX opens from now on close when a child process starts another program.
///
/// UCX does not ask for that, so a child would keep a listener's port busy, and hide our death from peers. It
/// opens some on a thread of its own, which leaves no moment to change them afterwards. So this redirects the
/// calls that UCX's own libraries make, and no others.
void make_ucx_close_on_exec() noexcept;

}  // namespace coucx::detail
