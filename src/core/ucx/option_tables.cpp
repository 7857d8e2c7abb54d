#include "core/ucx/option_tables.hpp"

#include <uct/api/uct.h>

#include <array>
#include <mutex>

#include "core/ucx/version.hpp"

namespace coucx::detail {
namespace {

// As in UCX, a nested table's fields answer to its own prefix, and to that of each table around it.
void find_fields(ucs_config_field_t* table, std::string_view prefix, std::string_view name,
                 field_list& found) {
  for (auto* field = table; field != nullptr && field->name != nullptr; ++field) {
    if (field->parser.read == ucs_config_sscanf_table) {
      auto* nested = static_cast<ucs_config_field_t*>(const_cast<void*>(field->parser.arg));
      find_fields(nested, field->name, name, found);
      find_fields(nested, prefix, name, found);
    } else if (field->offset != UCS_CONFIG_DEPRECATED_FIELD_OFFSET && name.starts_with(prefix) &&
               name.substr(prefix.size()) == field->name) {
      found.push_back(field);
    }
  }
}

}  // namespace

option_match find_option(std::string_view name, bool with_own_prefix) {
  static std::once_flag loaded;
  std::call_once(loaded, [] {  // Loading the transports registers their tables.
    uct_component_h* components = nullptr;
    unsigned count = 0;
    if (uct_query_components(&components, &count) == UCS_OK) uct_release_component_list(components);
  });
  option_match match;
  for (const auto* link = ucs_config_global_list.next; link != &ucs_config_global_list; link = link->next) {
    const auto* table = reinterpret_cast<const ucs_config_global_list_entry_t*>(
        reinterpret_cast<const char*>(link) - offsetof(ucs_config_global_list_entry_t, list));
    const std::string prefix = table->prefix != nullptr ? table->prefix : "";
    const std::size_t before = match.fields.size();
    find_fields(table->table, "", name, match.fields);
    if (with_own_prefix) find_fields(table->table, prefix, name, match.fields);
    if (match.fields.size() > before) match.prefixes.insert(prefix);
  }
  return match;
}

std::optional<std::string> configured_value(const std::string& name) {
  const char* const unset = "\n";  // No line of a file can give this.
  std::array<ucs_config_field_t, 2> table{{{name.c_str(), unset, "", 0, UCS_CONFIG_TYPE_STRING}, {}}};
  char* read = nullptr;
  if (ucx::read_options(static_cast<void*>(&read), table.data()) != UCS_OK) throw std::bad_alloc();
  std::string value = read;
  ucs_config_parser_release_opts(static_cast<void*>(&read), table.data());
  return value != unset ? std::optional(std::move(value)) : std::nullopt;
}

}  // namespace coucx::detail
