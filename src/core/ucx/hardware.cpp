#include "coucx/core/detail/ucx/hardware.hpp"

#include <algorithm>

namespace coucx::detail {

transport_class transport_class_of(std::string_view transport) noexcept {
  const auto starts_with_any = [prefix = transport.substr(0, transport.find_first_of("_/"))](
                                   std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, prefix) != names.end();
  };
  if (starts_with_any({"posix", "sysv", "xpmem"})) return transport_class::shared_memory;
  if (starts_with_any({"tcp"})) return transport_class::tcp;
  if (starts_with_any({"cuda", "gdr", "rocm", "ze", "gaudi"})) return transport_class::gpu;
  return starts_with_any({"self", "cma", "knem"}) ? transport_class::other : transport_class::card;
}

hardware hardware::of(std::span<const transport_resource> resources, bool handles_failure) {
  hardware found;
  for (const transport_resource& each : resources) {
    found.cards = found.cards || transport_class_of(each.transport) == transport_class::card;
    found.gpus = found.gpus || transport_class_of(each.transport) == transport_class::gpu;
    // rocm_ipc cannot report a peer's failure either, so polling helps it only under shared fate.
    if (each.transport == "srd" || (each.transport == "rocm_ipc" && !handles_failure))
      found.polled = each.transport;
  }
  return found;
}

}  // namespace coucx::detail
