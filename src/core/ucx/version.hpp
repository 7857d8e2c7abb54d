#pragma once

// Everything that depends on the version of UCX.

#include <ucp/api/ucp.h>
#include <ucs/config/parser.h>

#include <memory>
#include <string>
#include <vector>

namespace coucx::detail::ucx {

static_assert(UCP_API_MAJOR == 1 && UCP_API_MINOR >= 13, "coucx needs UCX 1.13 or later");

/// The version of the loaded library, as major * 100 + minor.
[[nodiscard]] unsigned version() noexcept;

/// Whether `ucp_config_modify` understands a transport's own prefix, as in `TCP_TX_SEG_SIZE`.
[[nodiscard]] inline bool accepts_transport_prefix() noexcept { return version() >= 117; }

/// Whether atomics, on a card or in software, complete when peer failures are handled.
[[nodiscard]] inline bool has_atomics_in_peer_mode() noexcept { return version() < 116; }

/// Whether its default protocols then emulate every get in software, even where a card could do it.
[[nodiscard]] inline bool emulates_gets_in_peer_mode() noexcept {
  return version() >= 116 && version() < 119;
}

/// Whether the protocols that `PROTO_ENABLE` selects are finished. Before, they crash.
[[nodiscard]] inline bool has_new_protocols() noexcept { return version() >= 116; }

/// Whether the old protocols can still put and get.
[[nodiscard]] inline bool has_old_rma() noexcept { return version() < 122; }

/// Whether a build with assertions aborts if an endpoint is closed while its set-up message is still queued.
[[nodiscard]] inline bool aborts_on_queued_wire_up() noexcept { return version() < 114; }

/// Whether a build with assertions aborts if an endpoint without failure handling goes during a rendezvous.
/// Later versions may too, but we do not know their internal calls.
[[nodiscard]] inline bool aborts_on_unfinished_rendezvous() noexcept { return version() <= 122; }

/// Whether puts and gets can use cuda_ipc. Before, only a rendezvous could.
[[nodiscard]] inline bool accesses_between_devices() noexcept { return version() >= 116; }

/// Whether aborting a rendezvous involves the context's registration cache.
[[nodiscard]] inline bool invalidates_through_cache() noexcept { return version() >= 116; }

/// Whether the context's registration cache can be off. Before, aborting a send would then crash.
[[nodiscard]] inline bool works_without_registration_cache() noexcept { return version() >= 122; }

/// Whether it keeps registered pages from forked children although the kernel, from Linux 5.12, copies them.
[[nodiscard]] bool hides_pages_needlessly() noexcept;

/// The transport of each lane, as "posix/memory" or "tcp/lo", without repeats.
[[nodiscard]] std::vector<std::string> transports_of(ucp_ep_h endpoint);

/// Fills `options` from the environment and UCX's configuration files.
[[nodiscard]] ucs_status_t read_options(void* options, ucs_config_field_t* table) noexcept;

/// Collects what one of UCX's print functions writes to a stream.
template <class Print>
std::string printed_by(Print print) {
  char* bytes = nullptr;
  std::size_t size = 0;
  FILE* stream = ::open_memstream(&bytes, &size);
  if (stream == nullptr) throw std::bad_alloc();
  print(stream);
  std::fclose(stream);
  const std::unique_ptr<char, decltype(&std::free)> owner(bytes, std::free);
  return {bytes, size};
}

}  // namespace coucx::detail::ucx
