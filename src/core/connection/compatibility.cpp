#include "core/connection/compatibility.hpp"

#include <string>

namespace coucx::detail {
namespace {

[[noreturn]] void refuse(const std::string& what, const std::string& ours, const std::string& theirs) {
  raise(errc::incompatible, "connecting (" + what + " is " + ours + " here, and " + theirs + " in the peer)");
}

void require_equal(const std::string& what, unsigned ours, unsigned theirs) {
  if (ours != theirs) refuse(what, std::to_string(ours), std::to_string(theirs));
}

std::string version_of(const worker_profile& worker) {
  return std::to_string(worker.ucx_major) + '.' + std::to_string(worker.ucx_minor);
}

}  // namespace

void check_compatible(const worker_profile& local, const address& peer, bool shared_memory) {
  if (peer.empty()) raise(errc::invalid_argument, "connecting to an empty address");
  const worker_profile& theirs = peer.profile();
  if (theirs.id == 0) return;
  if (local.ucx_major != theirs.ucx_major)
    refuse("the version of UCX", version_of(local), version_of(theirs));
  require_equal("shared_fate", local.has(worker_profile::shared_fate) ? 1 : 0,
                theirs.has(worker_profile::shared_fate) ? 1 : 0);
  const transport_settings& here = local.transport;
  const transport_settings& there = theirs.transport;
  require_equal("UCX_UNIFIED_MODE", here.unified_mode, there.unified_mode);
  if (shared_memory && theirs.may_share_memory() && theirs.process.is_local()) {
    require_equal("UCX_MM_FIFO_SIZE", here.fifo_size, there.fifo_size);
    require_equal("UCX_MM_FIFO_ELEM_SIZE", here.fifo_element_size, there.fifo_element_size);
    require_equal("UCX_MM_SEG_SIZE", here.shm_segment_size, there.shm_segment_size);
  }
  if (here.tcp_receive_segment != 0 && there.tcp_receive_segment != 0)
    require_equal("UCX_TCP_RX_SEG_SIZE, which is at least UCX_TCP_TX_SEG_SIZE,", here.tcp_receive_segment,
                  there.tcp_receive_segment);
}

void explain_unreachable(const worker_profile& local, const worker_profile& peer, const error& failure) {
  if (peer.id != 0 && local.ucx_minor != peer.ucx_minor && failure.code() == std::errc::host_unreachable)
    refuse("no transport reaches the peer, and the version of UCX", version_of(local), version_of(peer));
}

}  // namespace coucx::detail
