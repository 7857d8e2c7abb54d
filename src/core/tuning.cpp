#include "coucx/core/tuning.hpp"

#include <ucs/config/parser.h>

#include <mutex>
#include <string>

#include "coucx/core/option_tables.hpp"
#include "coucx/core/ucx_compat.hpp"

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

void apply_tuned_defaults(config& settings) {
  // Comparing with UCX's default also respects a choice made in one of its configuration files.
  const std::string current = settings.to_string();
  const auto general = [&](const std::string& name, const std::string& ucx_default,
                           const std::string& value) {
    if (!settings.get(name) && current.find("UCX_" + name + '=' + ucx_default) != std::string::npos) {
      settings.modify(name, value);
    }
  };
  const auto shm = [&](const std::string& option, const char* value) {
    if (!chosen_for_shm(settings, option)) settings.modify("MM_" + option, value);
  };

  // One shared-memory transport is enough, and System V segments are few and system-wide. A worker
  // must reach itself through its queue; see worker_state::restock().
  general("TLS", "all\n", "^sysv,self");
  general("RNDV_THRESH", ucx::version() >= 115 ? "intra:auto,inter:auto\n" : "auto\n",
          std::to_string(rendezvous_threshold));
  // With these size classes an unread message takes at most twice its size; see message_cost().
  general("RX_MPOOL_SIZES", "64,1K\n", "64,256,512,1K,2K,4K,8K,16K,32K");

  // With the cache, an aborted send finishes only when every other transfer of the same memory has, and
  // then writes to its worker, which we have destroyed by then.
  if (ucx::works_without_registration_cache()) general("RCACHE_ENABLE", "try", "n");

  // UCX would fall back to private memory for its queues, and then crash.
  shm("ALLOC", "md");
  shm("FIFO_SIZE", "64");
  shm("FIFO_ELEM_SIZE", "512");
  // Just enough for the queue's buffers to come from one allocation.
  shm("RX_BUFS_GROW", "72");

  // The largest segment that a peer with UCX's defaults can receive.
  if (!chosen_for_tcp(settings, "TX_SEG_SIZE") && !chosen_for_tcp(settings, "RX_SEG_SIZE")) {
    settings.modify("TCP_TX_SEG_SIZE", "64k");
  }
  // A blocking connect to a host that has vanished would stall the loop for minutes.
  if (ucx::survives_refused_async_connect() && !chosen_for_tcp(settings, "CONN_NB"))
    settings.modify("TCP_CONN_NB", "y");
}

ucs_status_t create_worker(ucp_context_h context, const ucp_worker_params_t& params,
                           bool isolates_shared_memory, ucp_worker_h& made) {
  // With this option off, UCX keeps endpoints that handle failure away from shared memory. That is right
  // for a shared worker, and the only way to make a listener's endpoints do so; for an own worker it must
  // be on. A context's settings would reach both, but UCX reads the option's default for each worker.
  static std::mutex defaults_mutex;
  static const auto fields = find_option("MM_ERROR_HANDLING", false).fields;
  const std::lock_guard lock(defaults_mutex);
  const char* usual = fields.at(0)->dfl_value;
  for (ucs_config_field_t* field : fields) field->dfl_value = isolates_shared_memory ? "y" : usual;
  const ucs_status_t code = ucp_worker_create(context, &params, &made);
  for (ucs_config_field_t* field : fields) field->dfl_value = usual;
  return code;
}

transport_settings transport_settings_of(const config& settings) {
  return {number(chosen_for_shm(settings, "FIFO_SIZE")),
          number(chosen_for_shm(settings, "FIFO_ELEM_SIZE"), 128),
          number(chosen_for_shm(settings, "SEG_SIZE"), 8256),
          number(chosen_for_tcp(settings, "TX_SEG_SIZE"), 8 << 10),
          number(chosen_for_tcp(settings, "RX_SEG_SIZE"), 64 << 10)};
}

}  // namespace coucx::detail
