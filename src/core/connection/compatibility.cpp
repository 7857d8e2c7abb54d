#include "core/connection/compatibility.hpp"

#include <string>

namespace coucx::detail {

void check_compatible(const worker_profile& local, const address& peer) {
  if (peer.empty()) raise(errc::invalid_argument, "connecting to an empty address");
  const worker_profile& theirs = peer.profile();
  if (theirs.id == 0) return;
  const auto require_equal = [](const std::string& what, unsigned ours, unsigned peers) {
    if (ours == peers) return;
    raise(errc::incompatible, "connecting (" + what + std::to_string(ours) + " here, and " +
                                  std::to_string(peers) + " in the peer)");
  };
  // Versions that differ can connect and then stall, or not reach each other at all.
  require_equal("the major version of UCX is ", local.ucx_major, theirs.ucx_major);
  require_equal("the minor version of UCX is ", local.ucx_minor, theirs.ucx_minor);
  require_equal("shared_fate is ", local.has(worker_profile::shared_fate) ? 1 : 0,
                theirs.has(worker_profile::shared_fate) ? 1 : 0);
  const transport_settings& here = local.transport;
  const transport_settings& there = theirs.transport;
  require_equal("UCX_TCP_RX_SEG_SIZE is ", here.tcp_receive_segment, there.tcp_receive_segment);
  if (!theirs.process.is_local() || !local.may_share_memory() || !theirs.may_share_memory()) return;
  require_equal("UCX_MM_FIFO_SIZE is ", here.fifo_size, there.fifo_size);
  require_equal("UCX_MM_FIFO_ELEM_SIZE is ", here.fifo_element_size, there.fifo_element_size);
  require_equal("UCX_MM_SEG_SIZE is ", here.shm_segment_size, there.shm_segment_size);
}

}  // namespace coucx::detail
