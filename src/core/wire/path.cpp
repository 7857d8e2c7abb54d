#include "coucx/core/detail/wire/path.hpp"

#include <algorithm>

#include "core/ucx/version.hpp"

namespace coucx::detail {

path path::of(ucp_ep_h endpoint, const transport_settings& settings) {
  path found{.transports = ucx::transports_of(endpoint)};
  const auto first_is = [&found](std::initializer_list<std::string_view> prefixes) {
    return !found.transports.empty() && std::ranges::any_of(prefixes, [&](std::string_view each) {
      return found.transports[0].starts_with(each);
    });
  };
  found.same_host = first_is({"posix/", "sysv/", "xpmem/", "self/"});
  found.rdma = first_is({"rc_", "dc_"});
  const std::uint32_t tcp_segment = first_is({"tcp/"}) ? settings.tcp_send_segment : 0;
  if (tcp_segment >= plain_tcp_segment) found.segment_payload = tcp_segment_payload;
  // UCX would keep a longer part in a far larger buffer, from a pool of 128.
  if (tcp_segment == wide_tcp_segment) found.stream_part = plain_tcp_segment - 256;
  return found;
}

}  // namespace coucx::detail
