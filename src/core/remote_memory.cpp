#include "coucx/core/remote_memory.hpp"

#include "coucx/core/endpoint.hpp"

namespace coucx {

remote_memory::remote_memory(endpoint& through, const memory_descriptor& descriptor)
    : state_(detail::make_ref<detail::remote_region>()) {
  detail::connection& peer = through.state();
  if (peer.state().failed()) detail::raise(peer.state(), "remote_memory", peer.label());
  detail::remote_region& region = *state_;
  region.link = detail::ref<detail::peer_link>(&peer);
  region.calls = &peer.calls;
  region.bounds = descriptor.extent_;
  region.key = descriptor.segment_.key;
  peer.attachments.push_back(region);

  if (peer.path().same_host) {
    region.mapping = detail::shared_segment::attach(descriptor.segment_, descriptor.rights() != access::read);
  }
  if (region.mapping) {
    region.path = region.atomic_path = rma_path::mapped;
    return;
  }

  // UCX's software emulation checks no bounds, and aborts the target when a requester dies.
  const bool can_serve = peer.speaks_coucx && region.key != 0;
  const bool shared_fate = peer.context->options.shared_fate;
  const bool on_host = region.bounds.type == memory_type::host;
  // A network card's atomics are not atomic with a CPU's, which any mapped or served peer would use.
  const bool cpu_atomics = on_host && (!shared_fate || descriptor.segment_.inode != 0);
  const detail::worker_profile& owner = peer.peer_address.profile();
  const bool through_rdma_context = owner.has(detail::worker_profile::rdma_context);
  const bool has_key =
      owner.id == 0 || through_rdma_context || owner.has(detail::worker_profile::general_context);
  const auto& packed = through_rdma_context ? descriptor.rdma_rkey_ : descriptor.rkey_;
  if (!can_serve || shared_fate || (peer.path().one_sided && has_key)) region.path = rma_path::native;
  if (!can_serve || (region.path == rma_path::native && !cpu_atomics)) region.atomic_path = rma_path::native;
  if (region.path != rma_path::native) return;
  peer.uses_native_rma = true;
  if (packed.empty()) {
    region.bounds.rights = region.bounds.size == 0 ? region.bounds.rights : access::none;
  } else {
    ucp_rkey_h rkey = nullptr;
    detail::check(ucp_ep_rkey_unpack(peer.native(), packed.data(), &rkey), "ucp_ep_rkey_unpack");
    region.rkey.reset(rkey);
  }
}

}  // namespace coucx
