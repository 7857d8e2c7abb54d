#pragma once

#include <ucp/api/ucp.h>

#include <algorithm>
#include <atomic>

#include "coucx/base/buffer.hpp"

namespace coucx::detail {

/// Set once a context has found a GPU. Until then no pointer is looked up.
inline constinit std::atomic<bool> gpus_are_present = false;

/// Asks UCX's table of device allocations, and where that does not know, the GPUs' drivers.
[[nodiscard, gnu::cold]] memory_type look_up_type(const void* data, std::size_t size) noexcept;

/// `bytes`, with the type that they really have if they were given none.
template <class Byte>
[[nodiscard, gnu::always_inline]] inline basic_buffer<Byte> identified(
    const basic_buffer<Byte>& bytes) noexcept {
  if (!gpus_are_present.load(std::memory_order_relaxed) || !bytes.ordinary()) [[likely]]
    return bytes;
  return {bytes.data(), bytes.size(), look_up_type(bytes.data(), bytes.size())};
}

template <class Byte>
[[nodiscard, gnu::always_inline]] inline bool cpu_may_touch(const basic_buffer<Byte>& bytes) noexcept {
  return identified(bytes).on_host();
}

template <class Byte>
[[nodiscard]] bool cpu_may_touch_all(std::span<const basic_buffer<Byte>> pieces) noexcept {
  return std::ranges::all_of(pieces, [](const basic_buffer<Byte>& each) { return cpu_may_touch(each); });
}

[[nodiscard]] ucs_memory_type_t to_native(memory_type type) noexcept;

}  // namespace coucx::detail
