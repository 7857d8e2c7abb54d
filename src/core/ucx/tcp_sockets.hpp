#pragma once

#include <ucp/api/ucp.h>

namespace coucx::detail {

/// Makes one of UCX's sockets look as if its peer had gone, with nothing left to read.
void sever(int socket) noexcept;

/// Does that to the TCP sockets of `endpoint`, whose worker wakes us through `worker_fd`. It takes time in
/// proportion to the worker's sockets.
void sever_sockets_of(ucp_ep_h endpoint, int worker_fd);

}  // namespace coucx::detail
