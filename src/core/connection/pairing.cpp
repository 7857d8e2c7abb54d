// How a worker describes itself, and makes endpoints that pair with its peers'.

#include <algorithm>

#include "coucx/base/log.hpp"
#include "coucx/core/detail/connection/connection.hpp"
#include "coucx/core/detail/connection/worker_state.hpp"

namespace coucx::detail {
namespace {

bool may_share_memory(const worker_profile& worker) {
  return worker.has(worker_profile::one_peer) || worker.has(worker_profile::shared_fate);
}

}  // namespace

std::vector<std::byte> worker_state::query_address(std::uint32_t flags) const {
  ucp_worker_attr_t attributes{};
  attributes.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS;
  attributes.address_flags = flags;
  check(ucp_worker_query(native, &attributes), "getting a worker's address");
  const auto* bytes = reinterpret_cast<const std::byte*>(attributes.address);
  std::vector<std::byte> copy(bytes, bytes + attributes.address_length);
  ucp_worker_release_address(native, attributes.address);
  return copy;
}

const address& worker_state::own_address() {
  if (address_.empty()) {
    address_.profile_ = profile_;
    if (may_share_memory(profile_)) address_.everywhere_ = query_address(0);
    address_.network_ = query_address(UCP_WORKER_ADDRESS_FLAG_NET_ONLY);
  }
  return address_;
}

void worker_state::check_compatible(const address& peer) const {
  if (peer.empty()) raise(errc::invalid_argument, "connecting to an empty address");
  const worker_profile& theirs = peer.profile();
  if (theirs.id == 0) return;
  const auto require_equal = [](const std::string& what, unsigned ours, unsigned peers) {
    if (ours == peers) return;
    raise(errc::incompatible, "connecting (" + what + std::to_string(ours) + " here, and " +
                                  std::to_string(peers) + " in the peer)");
  };
  // Versions that differ can connect and then stall, or not reach each other at all.
  require_equal("the major version of UCX is ", profile_.ucx_major, theirs.ucx_major);
  require_equal("the minor version of UCX is ", profile_.ucx_minor, theirs.ucx_minor);
  require_equal("shared_fate is ", profile_.has(worker_profile::shared_fate) ? 1 : 0,
                theirs.has(worker_profile::shared_fate) ? 1 : 0);
  const transport_settings& here = profile_.transport;
  const transport_settings& there = theirs.transport;
  require_equal("UCX_TCP_RX_SEG_SIZE is ", here.tcp_receive_segment, there.tcp_receive_segment);
  if (!theirs.process.is_local() || !may_share_memory(profile_) || !may_share_memory(theirs)) return;
  require_equal("UCX_MM_FIFO_SIZE is ", here.fifo_size, there.fifo_size);
  require_equal("UCX_MM_FIFO_ELEM_SIZE is ", here.fifo_element_size, there.fifo_element_size);
  require_equal("UCX_MM_SEG_SIZE is ", here.shm_segment_size, there.shm_segment_size);
}

ref<connection> worker_state::create_endpoint(const address& peer) {
  if (state.failed()) raise(state, "connecting through a worker that has stopped");
  if (one_peer && had_endpoint_)
    raise(errc::invalid_argument, "making a second endpoint on a worker for one peer");
  const worker_profile& theirs = peer.profile();
  const bool coucx_peer = theirs.id != 0;
  auto endpoint = make_ref<connection>(
      *this, coucx_peer, coucx_peer ? "process " + std::to_string(theirs.process.pid) : "a plain UCP peer");
  endpoint->peer_address = peer;
  if (coucx_peer) endpoint->ordinal = pairings_[theirs.id].next_ordinal++;

  const auto& bytes =
      may_share_memory(profile_) && !peer.everywhere_.empty() ? peer.everywhere_ : peer.network_;
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
  params.address = reinterpret_cast<const ucp_address_t*>(bytes.data());
  endpoint->open(params);
  return endpoint;
}

ref<connection> worker_state::claim(ref<connection> endpoint) {
  endpoint->worker_pin = ref(this);
  forget_unclaimed(*endpoint);
  if (has_streams_ && poller != nullptr) drain_streams();
  return endpoint;
}

ref<connection> worker_state::new_endpoint_to(const address& peer) {
  check_compatible(peer);
  return claim(create_endpoint(peer));
}

ref<connection> worker_state::endpoint_to(const address& peer) {
  const auto found = pairings_.find(peer.profile().id);
  if (found == pairings_.end() || found->second.unclaimed.empty()) return new_endpoint_to(peer);
  return claim(found->second.unclaimed.begin()->second);
}

void worker_state::make_endpoints_up_to(const address& peer, std::uint64_t ordinal) {
  check_compatible(peer);
  pairing& pairs = pairings_[peer.profile().id];
  constexpr std::uint64_t max_gap = 1024;
  if (peer.profile().id == 0 || ordinal > pairs.next_ordinal + max_gap)
    raise(errc::malformed, "pairing endpoints");
  while (pairs.next_ordinal <= ordinal) {
    auto spare = create_endpoint(peer);
    pairs.unclaimed.emplace(spare->ordinal, spare);
  }
}

ref<connection> worker_state::endpoint_paired_with(const address& peer, std::uint64_t ordinal) {
  make_endpoints_up_to(peer, ordinal);
  auto& unclaimed = pairings_[peer.profile().id].unclaimed;
  const auto found = unclaimed.find(ordinal);
  if (found == unclaimed.end())
    raise(errc::refused, "pairing endpoints (two workers connected to each other at once)");
  return claim(found->second);
}

void worker_state::forget_unclaimed(const connection& endpoint) noexcept {
  const auto found = pairings_.find(endpoint.peer_address.profile().id);
  if (found != pairings_.end()) found->second.unclaimed.erase(endpoint.ordinal);
}

// A coucx peer's first message carries its address. If nobody here has made the other end, we do: the
// peer then gets credit, served RMA and an answer to its close, as UCX's one-sided style expects.
connection* worker_state::sender_of(const arrival& message) noexcept {
  if (const auto found = endpoints_.find(message.reply_to); found != endpoints_.end()) return found->second;
  if (one_peer || message.id != control_am_id || message.reply_to == nullptr || message.rendezvous)
    return nullptr;
  const auto hello = control::parse(message.header, message.size);
  if (!hello || hello->kind != control::type::hello) return nullptr;
  try {
    make_endpoints_up_to(address::parse({message.data, message.size}), hello->key);
  } catch (const std::exception& failure) {
    log(log_level::warning, failure.what());
  }
  const auto found = endpoints_.find(message.reply_to);
  return found != endpoints_.end() ? found->second : nullptr;
}

}  // namespace coucx::detail
