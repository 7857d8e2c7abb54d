#include "coucx/core/detail/ucx/memory_types.hpp"

#include <ucs/memory/memtype_cache.h>
#include <uct/api/uct.h>

#include <array>
#include <span>
#include <string_view>

namespace coucx::detail {
namespace {

/// UCX's memory domain for that driver, or null if there is none.
uct_md_h open_driver(std::string_view name) noexcept {
  uct_component_h* components = nullptr;
  unsigned count = 0;
  if (uct_query_components(&components, &count) != UCS_OK) return nullptr;
  uct_md_h opened = nullptr;
  for (uct_component_h each : std::span(components, count)) {
    uct_component_attr_t attributes{};
    attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME | UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT;
    uct_md_config_t* settings = nullptr;
    if (uct_component_query(each, &attributes) != UCS_OK || attributes.name != name ||
        attributes.md_resource_count == 0 || uct_md_config_read(each, nullptr, nullptr, &settings) != UCS_OK)
      continue;
    if (uct_md_open(each, attributes.name, settings, &opened) != UCS_OK) opened = nullptr;
    uct_config_release(settings);
  }
  uct_release_component_list(components);
  return opened;
}

ucs_memory_type_t ask_drivers(const void* data, std::size_t size) noexcept {
  static const std::array drivers{open_driver("cuda_cpy"), open_driver("rocm_cpy")};
  for (uct_md_h each : drivers) {
    ucs_memory_type_t type = UCS_MEMORY_TYPE_HOST;
    if (each != nullptr && uct_md_detect_memory_type(each, data, size, &type) == UCS_OK &&
        type != UCS_MEMORY_TYPE_HOST)
      return type;
  }
  return UCS_MEMORY_TYPE_HOST;
}

}  // namespace

memory_type look_up_type(const void* data, std::size_t size) noexcept {
  ucs_memory_info_t found{};
  const ucs_status_t code = size != 0 ? ucs_memtype_cache_lookup(data, size, &found) : UCS_ERR_NO_ELEM;
  if (code == UCS_ERR_NO_ELEM) return memory_type::host;
  const ucs_memory_type_t type = code == UCS_OK && found.type != UCS_MEMORY_TYPE_UNKNOWN
                                     ? ucs_memory_type_t{found.type}
                                     : ask_drivers(data, size);
  if (type == UCS_MEMORY_TYPE_CUDA) return memory_type::cuda;
  return type == UCS_MEMORY_TYPE_ROCM ? memory_type::rocm : memory_type::host;
}

ucs_memory_type_t to_native(memory_type type) noexcept {
  // The CPU may touch a GPU's managed memory too, but UCX must not be told that it is the host's.
  if (type == memory_type::host) return gpus_are_present ? UCS_MEMORY_TYPE_UNKNOWN : UCS_MEMORY_TYPE_HOST;
  return type == memory_type::cuda ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_ROCM;
}

}  // namespace coucx::detail
