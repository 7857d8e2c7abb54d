#include "core/connection/worker_state.hpp"

#include "core/connection/peer_monitor.hpp"
#include "core/ucx/endpoint_calls.hpp"
#include "core/ucx/resources.hpp"
#include "core/ucx/version.hpp"
#include "core/ucx/worker_calls.hpp"
#include "coucx/base/log.hpp"

namespace coucx::detail {
namespace {

worker_profile profile_for(const context_state& owner, const transport_context& ucp, worker_role role) {
  const unsigned version = ucx::version();
  const auto flag_if = [](bool holds, std::uint8_t flag) { return holds ? flag : 0; };
  const int flags = flag_if(role == worker_role::network, worker_profile::network) |
                    flag_if(role == worker_role::one_peer, worker_profile::one_peer) |
                    flag_if(owner.options.shared_fate, worker_profile::shared_fate) |
                    (static_cast<int>(ucp.purpose.kind) << worker_profile::context_shift);
  return {.id = random_id(),
          .process = process_id::self(),
          .transport = ucp.settings,
          .ucx_major = static_cast<std::uint8_t>(version / 100),
          .ucx_minor = static_cast<std::uint8_t>(version % 100),
          .features = owner.options.features,
          .flags = static_cast<std::uint8_t>(flags)};
}

}  // namespace

worker_state::worker_state(std::shared_ptr<reactor> driver, std::shared_ptr<context_state> owner,
                           const transport_context& transports, worker_role purpose)
    : polled_worker(std::move(driver), std::move(owner), transports, purpose) {
  const worker_profile own = profile_for(*context, transports, role);
  address_ = {
      own, address_of(native(), UCP_WORKER_ADDRESS_FLAG_NET_ONLY),
      own.may_share_memory() && transports.shares_memory ? address_of(native()) : std::vector<std::byte>()};
  start_polling();
  // A worker for one peer is left alone until it is used, normally by making its endpoint. If UCX met the
  // peer's request first, and the peer had died, it would crash on the endpoint that it failed to make.
  if (!one_peer()) touch();
}

void worker_state::light_beacon() {
  beacon_ = peer_monitor::make_beacon(profile().id);
  address_.profile().flags |= worker_profile::beacon;
}

worker_state::~worker_state() {
  halt(errc::cancelled);
  pairing.clear();
  if (!context->origin.inherited()) remove_orphaned_segments(*ucp);
}

void worker_state::halt(status why) noexcept {
  if (std::exchange(halted_, true)) return;
  const ref self(this);
  const bool is_ours = !context->origin.inherited();
  if (state_.ok()) state_ = why;
  links().for_each([why](peer_link& link) { link.fail(why); });
  while (peer_link* link = links().any()) ref(link)->abort();
  // CMA copies during progress, and UCX aborts if a worker goes while any is queued.
  if (context->options.shared_fate && is_ours) drain(polls_for_queued_copies);
  // Peers may have closed long ago, and been told that their tags are here.
  if (!one_peer() && is_ours && why == errc::aborted) {
    native_tags.salvage();
    inbox_readable_ = true;
  }
  if (is_ours) std::ranges::for_each(left_open, purge_requests);
  if (starved_) starved_ = !restock(native());
  stop_polling();
  beacon_ = {};
}

std::vector<ref<connection>> worker_state::connections() const {
  std::vector<ref<connection>> all;
  links().for_each([&](peer_link& link) { all.emplace_back(static_cast<connection*>(&link)); });
  return all;
}

// A coucx peer's first message carries its address. If nobody here has made the other end, we do: the
// peer then gets credit, served RMA and an answer to its close, as UCX's one-sided style expects.
void worker_state::meet(const arrival& message) noexcept try {
  if (role != worker_role::many_peers || message.id != control_am_id || message.reply_to == nullptr ||
      message.rendezvous)
    return;
  const auto frame = parse_control(message.header, message.size);
  if (const auto* hello = frame ? std::get_if<hello_frame>(&*frame) : nullptr)
    pairing.meet(address::parse({message.data, message.size}), hello->ordinal);
} catch (const std::exception& failure) {
  log(log_level::warning, failure.what());
}

void worker_state::describe(std::vector<std::string>& lines) const {
  std::vector<std::string_view> own;
  if (links().sole() == nullptr) list_waits(own);
  for (const auto name : own) lines.push_back(std::string(name) + " on a worker");
  for (const auto& each : connections()) {
    for (const auto name : each->waits()) lines.push_back(std::string(name) + " with " + each->label());
  }
}

}  // namespace coucx::detail
