#pragma once

#include <ucs/config/parser.h>

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace coucx::detail {

using field_list = std::vector<ucs_config_field_t*>;

struct option_match {
  field_list fields;
  std::set<std::string> prefixes;  // Of the top-level tables that have it.
};

/// Looks `name` up in the tables of every part of UCX. `with_own_prefix` also allows a transport's own
/// prefix, as in `TCP_TX_SEG_SIZE`.
[[nodiscard]] option_match find_option(std::string_view name, bool with_own_prefix);

/// What the environment or one of UCX's configuration files gives for `UCX_` and `name`.
[[nodiscard]] std::optional<std::string> configured_value(const std::string& name);

}  // namespace coucx::detail
