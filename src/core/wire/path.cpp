#include "coucx/core/detail/wire/path.hpp"

#include <algorithm>
#include <array>

#include "core/ucx/version.hpp"

namespace coucx::detail {
namespace {

bool is_shared_memory(const std::string& name) {
  return std::ranges::any_of(std::array{"posix/", "sysv/", "xpmem/", "self/"},
                             [&](const char* prefix) { return name.starts_with(prefix); });
}

}  // namespace

path path::of(ucp_ep_h endpoint, const transport_settings& settings) {
  path found{.transports = ucx::transports_of(endpoint)};
  if (found.transports.empty()) return found;
  // UCX lists its lane for RMA first, which may be a card's even though messages go through shared memory.
  const auto shared = std::ranges::find_if(found.transports, is_shared_memory);
  if (shared != found.transports.end()) std::rotate(found.transports.begin(), shared, shared + 1);
  const std::string& first = found.transports.front();
  found.same_host = is_shared_memory(first);
  found.rdma = first.starts_with("rc_") || first.starts_with("dc_");
  found.tcp =
      std::ranges::any_of(found.transports, [](const std::string& name) { return name.starts_with("tcp/"); });
  found.copies_short_frames = first.starts_with("tcp/");
  const std::uint32_t tcp_segment = first.starts_with("tcp/") ? settings.tcp_send_segment : 0;
  if (tcp_segment >= plain_tcp_segment) found.segment_payload = tcp_segment_payload;
  // UCX would keep a longer part in a far larger buffer, from a pool of 128.
  if (tcp_segment == wide_tcp_segment) found.stream_part = plain_tcp_segment - 256;
  return found;
}

}  // namespace coucx::detail
