#include "coucx/core/remote_memory.hpp"

#include "core/rma/choice.hpp"
#include "coucx/core/endpoint.hpp"

namespace coucx {
namespace {

detail::rkey_handle unpack(const detail::connection& peer, const_buffer packed) {
  ucp_rkey_h rkey = nullptr;
  detail::check(ucp_ep_rkey_unpack(peer.native(), packed.data(), &rkey), "ucp_ep_rkey_unpack");
  return detail::rkey_handle(rkey);
}

}  // namespace

remote_memory::remote_memory(endpoint& through, const memory_descriptor& descriptor)
    : state_(detail::make_ref<detail::remote_region>()) {
  detail::connection& peer = through.state();
  if (peer.state().failed()) detail::raise(peer.state(), "remote_memory", peer.label());
  detail::remote_region& region = *state_;
  region.link = detail::ref<detail::peer_link>(&peer);
  region.calls = &peer.calls;
  region.bounds = descriptor.extent_;
  region.key = descriptor.segment_.key;

  if (peer.path().same_host) {
    region.mapping = peer.mappings.get(descriptor.segment_, descriptor.rights() != access::read);
    if (peer.peer_address.profile().process.is_local()) region.live_cell = descriptor.live_cell_;
    region.owner = peer.peer_address.profile().process.pid;
  }
  if (region.mapping) {
    region.path = region.atomic_path = rma_path::mapped;
    return;
  }

  const detail::native_keys* keys = descriptor.keys_for(peer.peer_address.profile().context());
  const bool can_serve = region.can_be_served = peer.speaks_coucx && region.key != 0;
  const detail::rma_choice chosen =
      detail::choose_rma(peer.path(), {.type = region.bounds.type,
                                       .can_serve = can_serve,
                                       .has_key = keys != nullptr || size() == 0 || rights() == access::none,
                                       .is_allocated = descriptor.segment_.inode != 0,
                                       .shared_fate = peer.context->options.shared_fate});
  region.path = chosen.path;
  region.atomic_path = chosen.atomic_path;
  region.between_devices = chosen.between_devices;
  if (region.path != rma_path::native) return;
  peer.uses_native_rma = true;
  if (keys == nullptr) {
    if (size() != 0) region.bounds.rights = access::none;
    return;
  }
  peer.keyed_regions.push_back(region);
  region.rkey = unpack(peer, keys->region);
  if (!can_serve) return;
  region.news = peer.watched.watch(peer, region.key);
  if (region.news->now == detail::region_news::stage::asked && peer.path().one_sided &&
      !keys->board.empty()) {
    region.board_key = unpack(peer, keys->board);
    region.slot_address = keys->slot_address;
  }
}

}  // namespace coucx
