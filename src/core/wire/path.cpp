#include "coucx/core/detail/wire/path.hpp"

#include <algorithm>

#include "core/ucx/version.hpp"
#include "coucx/core/detail/ucx/hardware.hpp"
#include "coucx/core/detail/wire/credit.hpp"

namespace coucx::detail {
namespace {

bool is_shared_memory(const std::string& name) {
  return transport_class_of(name) == transport_class::shared_memory || name.starts_with("self/");
}

bool is_for_gpus(const std::string& name) { return transport_class_of(name) == transport_class::gpu; }

}  // namespace

path path::of(std::vector<std::string> transports, const transport_settings& settings, bool frames_tags) {
  path found{.transports = std::move(transports)};
  if (found.transports.empty()) return found;
  // UCX lists its lane for RMA first, which may be a GPU's, or a card's although messages go through shared
  // memory.
  auto carrier = std::ranges::find_if(found.transports, is_shared_memory);
  if (carrier == found.transports.end()) carrier = std::ranges::find_if_not(found.transports, is_for_gpus);
  if (carrier != found.transports.end()) std::rotate(found.transports.begin(), carrier, carrier + 1);
  const std::string& first = found.transports.front();
  found.same_host = is_shared_memory(first);
  found.rdma = transport_class_of(first) == transport_class::card;
  found.one_sided = first.starts_with("rc_") || first.starts_with("dc_");
  const auto uses = [&](std::string_view prefix) {
    return std::ranges::any_of(found.transports,
                               [&](const std::string& name) { return name.starts_with(prefix); });
  };
  found.cuda_ipc = uses("cuda_ipc/") && ucx::accesses_between_devices();
  found.tcp = uses("tcp/");
  // UCX would hand the kernel a short active message in five pieces, which costs more than joining them.
  // It joins its own short tags.
  if (first.starts_with("tcp/") && frames_tags) found.copied_messages = {0, short_message + 1};
  if (found.rdma)
    found.copied_messages = found.copied_streams = {always_copied + 1, SIZE_MAX - always_copied};
  const std::uint32_t tcp_segment = first.starts_with("tcp/") ? settings.tcp_send_segment : 0;
  if (tcp_segment >= plain_tcp_segment) found.segment_payload = tcp_segment_payload;
  // UCX would keep a longer part in a far larger buffer, from a pool of 128.
  if (tcp_segment == wide_tcp_segment) found.stream_part = plain_tcp_segment - 256;
  if (found.rdma) found.stream_part = SIZE_MAX;
  found.piece_size = tcp_segment == wide_tcp_segment ? wide_segment_payload : found.segment_payload;
  found.stream_as_is = found.rdma ? card_copy_limit - 1 : found.stream_part;
  return found;
}

}  // namespace coucx::detail
