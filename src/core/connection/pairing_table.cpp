#include "core/connection/pairing_table.hpp"

#include <algorithm>

#include "core/connection/compatibility.hpp"
#include "core/connection/worker_state.hpp"

namespace coucx::detail {
namespace {

/// UCX counts in 16 bits.
constexpr std::uint64_t ordinal_limit = 65'535;

}  // namespace

// A new endpoint takes over the TCP connection that its peer has made. If that has been reset, UCX connects
// again but loses track of the endpoint, and aborts when it is closed.
void pairing_table::notice_closed_sockets() noexcept {
  // The kernel reports sockets in turn, so a flood on others cannot hide one for longer.
  if (!worker_.one_peer()) worker_.drain(std::min<std::size_t>(16 + (2 * worker_.links().size()), 1024));
}

ref<connection> pairing_table::create(const address& peer, bool shared_memory) {
  if (worker_.state().failed()) raise(worker_.state(), "connecting through a worker that has stopped");
  if (worker_.links().used_up())
    raise(errc::invalid_argument, "making a second endpoint on a worker for one peer");
  const worker_profile& theirs = peer.profile();
  const bool coucx_peer = theirs.id != 0;
  // A worker for one peer never comes again, so there is nothing to remember.
  const bool counted = coucx_peer && !theirs.has(worker_profile::one_peer);
  const std::uint64_t ordinal = counted ? next_ordinals_[theirs.id] : 0;
  if (ordinal >= ordinal_limit)
    raise(errc::no_resources, "making an endpoint (UCX pairs at most 65,535 between two workers)");
  auto endpoint = make_ref<connection>(
      worker_, coucx_peer, coucx_peer ? "process " + std::to_string(theirs.process.pid) : "a plain UCP peer",
      peer, ordinal);
  // Nothing may fail between here and UCX's count, which includes an endpoint that it cannot make.
  if (counted) withdrawn_.insert(place_of(*endpoint));
  if (counted) ++next_ordinals_[theirs.id];
  ++made_;
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
  params.address = peer.native_for(shared_memory);
  try {
    endpoint->open(params);
  } catch (const error& failure) {
    // Shared memory works across versions, and is unreachable if the peer has just died.
    if (!shared_memory) explain_unreachable(worker_.profile(), theirs, failure);
    throw;
  }
  return endpoint;
}

void pairing_table::adopt(const ref<connection>& made) {
  unclaimed_.emplace(place_of(*made), made);
  withdrawn_.erase(place_of(*made));
}

ref<connection> pairing_table::claim(ref<connection> endpoint) noexcept {
  endpoint->claim();
  forget(*endpoint);
  if (worker_.polled()) worker_.drain_streams();
  return endpoint;
}

void pairing_table::catch_up(const address& peer, bool shared_memory, std::uint64_t ordinal,
                             std::span<const std::uint64_t> withdrawn) {
  const std::uint64_t id = peer.profile().id;
  if (id == 0 || ordinal >= ordinal_limit) raise(errc::malformed, "pairing endpoints");
  check_compatible(worker_.profile(), peer, shared_memory);
  for (const std::uint64_t each : withdrawn) unclaimed_.erase({id, each});
  const auto known = next_ordinals_.find(id);
  for (std::uint64_t next = known != next_ordinals_.end() ? known->second : 0; next <= ordinal; ++next) {
    auto made = create(peer, shared_memory);
    std::ranges::binary_search(withdrawn, next) ? void(withdrawn_.erase(place_of(*made))) : adopt(made);
  }
}

ref<connection> pairing_table::endpoint_to(const address& peer) {
  if (peer.profile().has(worker_profile::network))
    raise(errc::invalid_argument, "connecting by address to a worker that only connect and acceptor use");
  const std::uint64_t id = peer.profile().id;
  for (auto each = unclaimed_.lower_bound({id, 0}); each != unclaimed_.end() && each->first.first == id;
       ++each) {
    if (!proposed_.contains(each->first)) return claim(each->second);
  }
  const bool shared_memory = worker_.profile().may_share_memory();
  check_compatible(worker_.profile(), peer, shared_memory);
  const auto made = create(peer, shared_memory);
  adopt(made);
  return claim(made);
}

void pairing_table::meet(const address& peer, std::uint64_t ordinal) {
  catch_up(peer, worker_.profile().may_share_memory(), ordinal, {});
}

ref<connection> pairing_table::propose(const address& peer, bool shared_memory) {
  if (peer.profile().id == 0) raise(errc::malformed, "pairing endpoints");
  check_compatible(worker_.profile(), peer, shared_memory);
  notice_closed_sockets();
  auto made = create(peer, shared_memory);
  std::set<place> proposal{place_of(*made)};
  adopt(made);
  proposed_.merge(proposal);
  return made;
}

void pairing_table::confirm(connection& proposed) noexcept {
  concede(proposed);
  claim(ref(&proposed));
}

void pairing_table::concede(const connection& proposed) noexcept { proposed_.erase(place_of(proposed)); }

bool pairing_table::withdraw(connection& proposed) noexcept {
  auto node = proposed_.extract(place_of(proposed));
  if (proposed.claimed()) return false;
  if (!proposed.peer_address.profile().has(worker_profile::one_peer)) withdrawn_.insert(std::move(node));
  claim(ref(&proposed));
  return true;
}

std::vector<std::uint64_t> pairing_table::withdrawn(const address& peer) {
  constexpr std::size_t most_in_one_message = 16'384;
  const std::uint64_t id = peer.profile().id;
  std::vector<std::uint64_t> ordinals;
  for (auto each = withdrawn_.lower_bound({id, 0});
       each != withdrawn_.end() && each->first == id && ordinals.size() < most_in_one_message; ++each)
    ordinals.push_back(each->second);
  return ordinals;
}

void pairing_table::forget_withdrawn(const address& peer, std::span<const std::uint64_t> ordinals) noexcept {
  for (const std::uint64_t each : ordinals) withdrawn_.erase({peer.profile().id, each});
}

ref<connection> pairing_table::join(const address& peer, bool shared_memory, std::uint64_t ordinal,
                                    std::span<const std::uint64_t> withdrawn) {
  notice_closed_sockets();
  catch_up(peer, shared_memory, ordinal, withdrawn);
  const auto found = unclaimed_.find({peer.profile().id, ordinal});
  if (found == unclaimed_.end()) return {};
  if (proposed_.contains(found->first) && worker_.profile().id < peer.profile().id) return {};
  return claim(found->second);
}

void pairing_table::forget(const connection& endpoint) noexcept {
  const auto found = unclaimed_.find(place_of(endpoint));
  if (found != unclaimed_.end() && found->second.get() == &endpoint) unclaimed_.erase(found);
}

}  // namespace coucx::detail
