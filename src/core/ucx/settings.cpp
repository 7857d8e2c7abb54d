#include "coucx/core/detail/ucx/settings.hpp"

#include <ucs/config/parser.h>

#include <string>

#include "core/ucx/option_tables.hpp"
#include "core/ucx/version.hpp"

namespace coucx::detail {
namespace {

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

}  // namespace

tcp_segments apply_tuned_defaults(config& settings) {
  const auto general = [&](const char* name, const std::string& value) {
    if (!settings.get(name)) settings.modify(name, value);
  };
  const auto shm = [&](const std::string& option, const char* value) {
    if (!chosen_for_shm(settings, option)) settings.modify("MM_" + option, value);
  };

  // One shared-memory transport is enough, and System V segments are few and system-wide. A worker
  // must reach itself through its queue; see worker_state::restock().
  general("TLS", "^sysv,self");
  const bool own_threshold = !settings.get("RNDV_THRESH");
  general("RNDV_THRESH", std::to_string(rendezvous_threshold));
  // With these size classes an unread message takes at most twice its size; see message_cost().
  general("RX_MPOOL_SIZES", "64,256,512,1K,2K,4K,8K,16K,32K,64K,128K");

  // This unclaimed us the cost of least_self_registered().
  if (ucx::works_without_registration_cache()) general("RCACHE_ENABLE", "n");

  // UCX would fall back to private memory for its queues, and then crash.
  shm("ALLOC", "md");
  shm("FIFO_SIZE", "64");
  // A message of 1 KiB fits, and an odd number of cache lines spreads the elements over the cache.
  shm("FIFO_ELEM_SIZE", "1088");
  // Just enough for the queue's buffers to come from one allocation.
  shm("RX_BUFS_GROW", "72");

  // A blocking connect to a host that has vanished would stall the loop for minutes.
  if (ucx::survives_refused_async_connect() && !chosen_for_tcp(settings, "CONN_NB"))
    settings.modify("TCP_CONN_NB", "y");

  if (chosen_for_tcp(settings, "TX_SEG_SIZE") || chosen_for_tcp(settings, "RX_SEG_SIZE"))
    return tcp_segments::as_configured;
  // An unread eager message of more than 128 KiB would take a whole wide segment, from a pool of 128.
  return own_threshold ? tcp_segments::wide : tcp_segments::plain;
}

std::size_t least_self_registered(const config& tuned) {
  if (!ucx::invalidates_through_cache() || tuned.get("RCACHE_ENABLE") == "n") return SIZE_MAX;
  // An active message's header counts towards the threshold. Of a user's own we know nothing.
  return tuned.get("RNDV_THRESH") == std::to_string(rendezvous_threshold) ? rendezvous_threshold - 8192
                                                                          : 1024;
}

// A context's settings would reach all its workers, but UCX reads an option's default anew for each.
ucs_status_t create_worker(ucp_context_h context, const ucp_worker_params_t& params, worker_purpose purpose,
                           ucp_worker_h& made) {
  const tcp_segments segments = purpose.segments;
  static const std::string plain = std::to_string(plain_tcp_segment);
  static const std::string wide = std::to_string(wide_tcp_segment);
  const std::string& segment = segments == tcp_segments::wide ? wide : plain;
  temporary_defaults defaults;
  // With this option off, UCX keeps endpoints that handle failure away from shared memory. That is right
  // for a shared worker, and the only way to make a listener's endpoints do so.
  if (purpose.one_peer) defaults.set("MM_ERROR_HANDLING", "y");
  // UCX 1.13 aborts if the peer dies just after a blocking connect. Its fault with a non-blocking one needs
  // a waiting set-up message, which the handshake rules out.
  if (purpose.handshaken) defaults.set("TCP_CONN_NB", "y");
  if (segments != tcp_segments::as_configured) {
    defaults.set("TCP_TX_SEG_SIZE", segment.c_str());
    defaults.set("TCP_RX_SEG_SIZE", segment.c_str());
  }
  if (segments == tcp_segments::wide) {
    defaults.set("TCP_TX_BUFS_GROW", "2");
    defaults.set("TCP_RX_BUFS_GROW", "2");
  }
  return ucp_worker_create(context, &params, &made);
}

transport_settings with_segments(transport_settings configured, tcp_segments segments) noexcept {
  if (segments == tcp_segments::as_configured) return configured;
  configured.tcp_send_segment = configured.tcp_receive_segment =
      segments == tcp_segments::wide ? wide_tcp_segment : plain_tcp_segment;
  return configured;
}

transport_settings transport_settings_of(const config& settings) {
  return {number(chosen_for_shm(settings, "FIFO_SIZE")),
          number(chosen_for_shm(settings, "FIFO_ELEM_SIZE"), 128),
          number(chosen_for_shm(settings, "SEG_SIZE"), 8256),
          number(chosen_for_tcp(settings, "TX_SEG_SIZE"), 8 << 10),
          number(chosen_for_tcp(settings, "RX_SEG_SIZE"), plain_tcp_segment)};
}

}  // namespace coucx::detail
