#include "core/connection/pairing_table.hpp"

#include "core/connection/compatibility.hpp"
#include "core/connection/worker_state.hpp"

namespace coucx::detail {

ref<connection> pairing_table::create(const address& peer) {
  if (worker_.state().failed()) raise(worker_.state(), "connecting through a worker that has stopped");
  if (worker_.links().used_up())
    raise(errc::invalid_argument, "making a second endpoint on a worker for one peer");
  const worker_profile& theirs = peer.profile();
  const bool coucx_peer = theirs.id != 0;
  auto endpoint = make_ref<connection>(
      worker_, coucx_peer, coucx_peer ? "process " + std::to_string(theirs.process.pid) : "a plain UCP peer",
      peer, coucx_peer ? peers_[theirs.id].next_ordinal++ : 0);
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
  params.address = peer.native_for(worker_.profile().may_share_memory());
  endpoint->open(params);
  return endpoint;
}

ref<connection> pairing_table::claim(ref<connection> endpoint) {
  endpoint->claim();
  forget(*endpoint);
  if (worker_.polled()) worker_.drain_streams();
  return endpoint;
}

ref<connection> pairing_table::new_endpoint_to(const address& peer) {
  check_compatible(worker_.profile(), peer);
  return claim(create(peer));
}

ref<connection> pairing_table::endpoint_to(const address& peer) {
  const auto found = peers_.find(peer.profile().id);
  if (found == peers_.end() || found->second.unclaimed.empty()) return new_endpoint_to(peer);
  return claim(found->second.unclaimed.begin()->second);
}

void pairing_table::make_endpoints_up_to(const address& peer, std::uint64_t ordinal) {
  check_compatible(worker_.profile(), peer);
  peer_entry& entry = peers_[peer.profile().id];
  constexpr std::uint64_t max_gap = 1024;
  if (peer.profile().id == 0 || ordinal > entry.next_ordinal + max_gap)
    raise(errc::malformed, "pairing endpoints");
  while (entry.next_ordinal <= ordinal) {
    auto made = create(peer);
    entry.unclaimed.emplace(made->ordinal, made);
  }
}

ref<connection> pairing_table::endpoint_paired_with(const address& peer, std::uint64_t ordinal) {
  make_endpoints_up_to(peer, ordinal);
  auto& unclaimed = peers_[peer.profile().id].unclaimed;
  const auto found = unclaimed.find(ordinal);
  if (found == unclaimed.end())
    raise(errc::refused, "pairing endpoints (two workers connected to each other at once)");
  return claim(found->second);
}

void pairing_table::forget(const connection& endpoint) noexcept {
  const auto found = peers_.find(endpoint.peer_address.profile().id);
  if (found != peers_.end()) found->second.unclaimed.erase(endpoint.ordinal);
}

}  // namespace coucx::detail
