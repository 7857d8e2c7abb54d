#include "core/ucx/version.hpp"

#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <sstream>

namespace coucx::detail::ucx {
namespace {

void add_once(std::vector<std::string>& names, std::string name) {
  if (std::ranges::find(names, name) == names.end()) names.push_back(std::move(name));
}

}  // namespace

unsigned version() noexcept {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  ucp_get_version(&major, &minor, &release);
  return (major * 100) + minor;
}

bool hides_pages_needlessly() noexcept {
  utsname system{};
  return version() < 122 && ::uname(&system) == 0 && ::strverscmp(system.release, "5.12") >= 0;
}

ucs_status_t read_options(void* options, ucs_config_field_t* table) noexcept {
#if UCP_API_MINOR >= 15
  ucs_config_global_list_entry_t entry{};
  entry.table = table;
  return ucs_config_parser_fill_opts(options, &entry, UCS_DEFAULT_ENV_PREFIX, 0);
#else
  return ucs_config_parser_fill_opts(options, table, UCS_DEFAULT_ENV_PREFIX, nullptr, 0);
#endif
}

std::vector<std::string> transports_of(ucp_ep_h endpoint) {
  std::vector<std::string> names;
#if UCP_API_MINOR >= 15
  std::array<ucp_transport_entry_t, 64> entries{};
  ucp_ep_attr_t attributes{};
  attributes.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS;
  attributes.transports = {entries.data(), entries.size(), sizeof(ucp_transport_entry_t)};
  if (ucp_ep_query(endpoint, &attributes) != UCS_OK) return names;
  for (unsigned i = 0; i < attributes.transports.num_entries; ++i) {
    const auto& lane = entries.at(i);
    const std::string transport = lane.transport_name;
    if (transport == "tcp_sockcm" || transport == "rdmacm" || transport.starts_with('<')) continue;
    if (lane.device_name[0] != '<') add_once(names, transport + '/' + lane.device_name);
  }
#else
  // A lane reads "#  lane[0]:  2:posix/memory.0 md[2] -> ...", or "lane[0]: cm tcp" for a listener's socket.
  std::istringstream lines(printed_by([endpoint](FILE* stream) { ucp_ep_print_info(endpoint, stream); }));
  for (std::string line; std::getline(lines, line);) {
    const auto lane = line.find("lane[");
    const auto end = line.find(" md[");
    if (lane == std::string::npos || end == std::string::npos) continue;
    const auto begin = line.find(':', line.find(':', lane) + 1) + 1;
    add_once(names, line.substr(begin, line.rfind('.', end) - begin));
  }
#endif
  return names;
}

}  // namespace coucx::detail::ucx
