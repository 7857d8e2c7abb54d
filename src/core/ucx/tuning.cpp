#include "core/ucx/tuning.hpp"

#include <ucs/config/parser.h>

#include <algorithm>
#include <set>
#include <string>

#include "core/ucx/option_tables.hpp"
#include "core/ucx/version.hpp"

namespace coucx::detail {
namespace {

constexpr const char* a_year = "31536000s";

/// What the user chose for a transport's option, under any of its spellings, most specific first.
std::optional<std::string> chosen(const config& settings, std::initializer_list<const char*> prefixes,
                                  const std::string& option) {
  for (const char* prefix : prefixes) {
    if (auto value = settings.get(prefix + option)) return value;
  }
  return settings.get(option);
}

std::optional<std::string> chosen_for_shm(const config& settings, const std::string& option) {
  return chosen(settings, {"POSIX_", "SYSV_", "MM_"}, option);
}

std::optional<std::string> chosen_for_tcp(const config& settings, const std::string& option) {
  return chosen(settings, {"TCP_"}, option);
}

std::uint32_t number(const std::optional<std::string>& text, std::size_t otherwise = 0) {
  std::size_t value = otherwise;
  if (text) ucs_config_sscanf_memunits(text->c_str(), &value, nullptr);
  return static_cast<std::uint32_t>(value);
}

bool is_on(const std::optional<std::string>& text) {
  int value = 0;
  return text && ucs_config_sscanf_bool(text->c_str(), &value, nullptr) == 1 && value != 0;
}

bool has_every_transport(const context_purpose& purpose) {
  return purpose.kind == context_kind::general || purpose.kind == context_kind::one_peer;
}

std::string joined(const std::set<std::string>& names) {
  std::string text;
  for (const auto& name : names) text += (text.empty() ? "" : ",") + name;
  return text;
}

void tune_shared_memory(config& settings, bool handles_failure) {
  const auto set = [&](const std::string& option, const std::string& value) {
    if (!chosen_for_shm(settings, option)) settings.modify("MM_" + option, value);
  };
  // With this off, UCX keeps endpoints that handle failure away from shared memory. That is right for a
  // worker with many peers, and the only way to make a listener's endpoints do so.
  if (handles_failure) set("ERROR_HANDLING", "y");
  // A scheme is meant for cards. Shared memory then has neither, and UCX would cancel every long message.
  if (handles_failure && settings.get("RNDV_SCHEME")) settings.modify("RNDV_SCHEME", "auto");
  // UCX would fall back to private memory for its queues, and then crash.
  set("ALLOC", "md");
  constexpr int fifo_size = 64;
  set("FIFO_SIZE", std::to_string(fifo_size));
  // A message of 1 KiB fits, and an odd number of cache lines spreads the elements over the cache.
  set("FIFO_ELEM_SIZE", "1088");
  // All the buffers that a connection needs come from one allocation, so a /dev/shm that fills up later
  // cannot harm it.
  set("RX_BUFS_GROW", std::to_string(fifo_size + most_kept_in_shm + most_in_one_poll + 2));
}

// We watch coucx peers ourselves. Over RDMA, UCX's way takes a stopped peer for dead.
void tune_keepalive(config& settings, bool may_meet_plain_peers, bool has_cards) {
  if (settings.get("KEEPALIVE_INTERVAL") || (may_meet_plain_peers && !has_cards)) return;
  // Turning it off drops a lane, which a plain peer expects.
  settings.modify("KEEPALIVE_INTERVAL", may_meet_plain_peers ? a_year : "inf");
}

/// Whether this UCX has a transport's option, and the user has left it alone. The last prefix is the general
/// one.
bool is_ours_to_set(const config& settings, std::initializer_list<const char*> prefixes,
                    const std::string& option) {
  return !find_option(*std::rbegin(prefixes) + option, true).fields.empty() &&
         !chosen(settings, prefixes, option);
}

void tune_cards(config& settings) {
  // UCX connects cards through datagrams. If a peer dies after its first, a build with assertions aborts when
  // that times out. Our handshake has a deadline of its own, and so has an endpoint that is made by address.
  if (is_ours_to_set(settings, {"UD_VERBS_", "UD_MLX5_", "UD_"}, "TIMEOUT"))
    settings.modify("UD_TIMEOUT", a_year);
  if (ucx::emulates_gets_in_peer_mode() && !settings.get("PROTO_ENABLE"))
    settings.modify("PROTO_ENABLE", "n");
}

void tune_tcp(config& settings, const context_purpose& purpose) {
  const bool alone = purpose.kind == context_kind::tcp;
  const auto set = [&](const std::string& option, const std::string& value) {
    // Without the prefix an option reaches every transport, which is the only way to set some on UCX 1.13.
    const bool bare = alone && !ucx::accepts_transport_prefix();
    if (is_ours_to_set(settings, {"TCP_"}, option)) settings.modify(bare ? option : "TCP_" + option, value);
  };
  // A blocking connect to a host that has vanished would stall the loop for minutes.
  set("CONN_NB", "y");
  // Handling one socket can make a send fail on another. If that has an event in the same batch, UCX aborts.
  set("MAX_POLL", "1");
  // A put goes on writing to memory after its endpoint has been closed, and versions disagree about it.
  // UCX also aborts if a peer closes in the middle of one.
  set("PUT_ENABLE", "n");
  // UCX skips bridges, in case one is a container's. This is the interface that the peer came through.
  if (!purpose.interface.empty()) set("BRIDGE_ENABLE", "y");

  // UCX cannot make a worker that sends larger segments than it receives.
  const auto sent = chosen_for_tcp(settings, "TX_SEG_SIZE");
  if (number(sent) > plain_tcp_segment) set("RX_SEG_SIZE", *sent);
  if (sent || chosen_for_tcp(settings, "RX_SEG_SIZE")) return;
  for (const char* option : {"TX_SEG_SIZE", "RX_SEG_SIZE"})
    set(option, std::to_string(purpose.wide ? wide_tcp_segment : plain_tcp_segment));
  if (!purpose.wide) return;
  for (const char* option : {"TX_BUFS_GROW", "RX_BUFS_GROW"}) set(option, "2");
}

}  // namespace

bool carries(context_kind kind, const transport_resource& resource) noexcept {
  const transport_class what = transport_class_of(resource.transport);
  return (what == transport_class::shared_memory && kind == context_kind::same_host) ||
         (what == transport_class::tcp && kind == context_kind::tcp) ||
         (what == transport_class::card && kind == context_kind::rdma);
}

std::vector<transport_resource> select_transports(config& settings, const context_purpose& purpose,
                                                  std::span<const transport_resource> available) {
  std::vector<transport_resource> taken(available.begin(), available.end());
  // Closing a DC endpoint does not stop the peer's card from reaching a buffer that we have handed back.
  const auto is_dc = [](const transport_resource& each) { return each.transport.starts_with("dc_"); };
  const bool drops_dc = !settings.get("TLS") && std::erase_if(taken, is_dc) > 0;
  if (has_every_transport(purpose)) {
    // One shared-memory transport is enough, and System V segments are few and system-wide. A worker
    // must reach itself through its queue; see restock().
    if (!settings.get("TLS")) settings.modify("TLS", drops_dc ? "^sysv,self,dc_mlx5" : "^sysv,self");
    return taken;
  }
  std::erase_if(taken, [&](const transport_resource& each) {
    return !carries(purpose.kind, each) && transport_class_of(each.transport) != transport_class::gpu;
  });
  std::set<std::string> transports;
  std::set<std::string> devices;
  for (const transport_resource& each : taken) {
    transports.insert(each.transport + (each.auxiliary ? ":aux" : ""));
    if (carries(purpose.kind, each) && purpose.kind != context_kind::same_host) devices.insert(each.device);
  }
  if (transports.contains("posix")) transports.erase("sysv");
  if (purpose.kind == context_kind::device_copy) transports.insert("self");
  if (!purpose.interface.empty()) devices = {purpose.interface};
  settings.modify("TLS", joined(transports)).modify("NET_DEVICES", devices.empty() ? "all" : joined(devices));
  return taken;
}

void apply_tuned_defaults(config& settings, const context_purpose& purpose, const hardware& needs) {
  if (purpose.kind == context_kind::device_copy) return;
  const auto set = [&](const char* name, const std::string& value) {
    if (!settings.get(name)) settings.modify(name, value);
  };
  // On every transport, an unread message takes at most twice its size; see message_cost().
  set("RX_MPOOL_SIZES", "64,256,512,1K,2K,4K,8K,16K,32K,64K,128K");
  // This spares us the cost of least_self_registered().
  if (!needs.pins_memory() && ucx::works_without_registration_cache()) set("RCACHE_ENABLE", "n");

  const bool has_all = has_every_transport(purpose);
  tune_keepalive(settings, has_all, needs.cards);
  if (needs.cards) tune_cards(settings);
  if (has_all || purpose.kind == context_kind::same_host)
    tune_shared_memory(settings, purpose.kind != context_kind::general);
  if (has_all || purpose.kind == context_kind::tcp) tune_tcp(settings, purpose);
}

void apply_shared_fate_defaults(config& settings) {
  // Without failure handling, UCX names endpoints by their addresses, and follows one even in a message
  // that arrives after we have closed it.
  if (!settings.get("PROTO_INDIRECT_ID")) settings.modify("PROTO_INDIRECT_ID", "on");
  tune_tcp(settings, {});
}

void allow_listening_again(config& settings) {
  if (is_ours_to_set(settings, {"TCP_CM_", "CM_"}, "REUSEADDR")) settings.modify("CM_REUSEADDR", "y");
}

void keep_pages_for_children(config& settings) {
  if (ucx::hides_pages_needlessly() && is_ours_to_set(settings, {"IB_"}, "FORK_INIT"))
    settings.modify("IB_FORK_INIT", "n");
}

bool allows_wide_segments(const config& chosen) {
  // An unread eager message of more than 128 KiB would take a whole wide segment, from a pool of 128.
  return !chosen.get("RNDV_THRESH") && !chosen_for_tcp(chosen, "TX_SEG_SIZE") &&
         !chosen_for_tcp(chosen, "RX_SEG_SIZE");
}

std::size_t least_self_registered(const config& tuned, const hardware& needs) {
  const bool has_cache = ucx::invalidates_through_cache() && tuned.get("RCACHE_ENABLE") != "n";
  if (!has_cache && !needs.cards) return SIZE_MAX;
  // An active message's header counts towards the threshold. Of a user's own we know nothing.
  return tuned.get("RNDV_THRESH") == std::to_string(rendezvous_threshold) ? rendezvous_threshold - 8192
                                                                          : 1024;
}

std::size_t eager_limit_of(const config& tuned) {
  // "inf" and "auto" give huge values. So does anything that differs between peers on one host and others.
  std::size_t threshold = SIZE_MAX;
  const std::string text = tuned.get("RNDV_THRESH").value_or("auto");
  if (!text.contains(':')) ucs_config_sscanf_memunits(text.c_str(), &threshold, nullptr);
  return std::max(threshold, rendezvous_threshold);
}

transport_settings transport_settings_of(const config& settings) {
  return {number(chosen_for_shm(settings, "FIFO_SIZE")),
          number(chosen_for_shm(settings, "FIFO_ELEM_SIZE"), 128),
          number(chosen_for_shm(settings, "SEG_SIZE"), 8256),
          number(chosen_for_tcp(settings, "TX_SEG_SIZE"), 8 << 10),
          number(chosen_for_tcp(settings, "RX_SEG_SIZE"), plain_tcp_segment),
          is_on(settings.get("UNIFIED_MODE")) ? 1U : 0U,
          ucx::has_new_protocols() && is_on(settings.get("PROTO_ENABLE").value_or("y")) ? 1U : 0U};
}

bool reports_failure_over_shm(const config& tuned) { return is_on(chosen_for_shm(tuned, "ERROR_HANDLING")); }

void refuse_unworkable(const config& tuned, bool has_native_rma) {
  const auto refuse = [](const std::string& why) {
    raise(errc::invalid_argument, "making a context (" + why + ')');
  };
  if (is_on(tuned.get("PROTO_ENABLE")) && !ucx::has_new_protocols())
    refuse("UCX_PROTO_ENABLE crashes before UCX 1.16");
  if (const auto ids = tuned.get("PROTO_INDIRECT_ID"); ids == "off" || ids == "0" || ids == "n")
    refuse("without UCX_PROTO_INDIRECT_ID, a message that crosses a close crashes UCX");
  const transport_settings sizes = transport_settings_of(tuned);
  if (has_native_rma && sizes.new_protocols == 0 && !ucx::has_old_rma())
    refuse("without UCX_PROTO_ENABLE, this version of UCX has no puts or gets");
  if (sizes.tcp_send_segment > sizes.tcp_receive_segment)
    refuse("UCX_TCP_TX_SEG_SIZE is above UCX_TCP_RX_SEG_SIZE");
}

}  // namespace coucx::detail
