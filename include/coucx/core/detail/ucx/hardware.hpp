#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace coucx::detail {

/// A transport on a device, such as "tcp" on "eth0".
struct transport_resource {
  std::string transport;
  std::string device;
  bool auxiliary = false;  // It only sets up others.
};

enum class transport_class : std::uint8_t {
  shared_memory,
  tcp,
  card,   // RDMA.
  gpu,    // It moves memory to, from or between GPUs.
  other,  // Such as "self" and "cma".
};

[[nodiscard]] transport_class transport_class_of(std::string_view transport) noexcept;

/// What some transports ask of the context that has them.
struct hardware {
  [[nodiscard]] static hardware of(std::span<const transport_resource> resources, bool handles_failure);

  /// Whether registering memory is slow, so that UCX's cache is needed.
  [[nodiscard]] bool pins_memory() const noexcept { return cards || gpus; }

  bool cards = false;
  bool gpus = false;
  /// A transport that has no events, or nothing. UCX uses it only in a context whose workers never sleep.
  std::string polled{};
};

}  // namespace coucx::detail
