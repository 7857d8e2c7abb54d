#pragma once

#include <atomic>
#include <cstdint>

#include "coucx/core/detail/memory/region_table.hpp"
#include "coucx/core/detail/wire/control.hpp"

namespace coucx::detail {

/// A put, get or atomic, apart from its local bytes. A ping touches nothing, and is answered in its turn.
struct access_request {
  enum class type : std::uint8_t { put, get, atomic, ping };

  type kind = type::ping;
  atomic_kind operation = atomic_kind::add;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint64_t operand = 0;
  std::uint64_t comparand = 0;

  [[nodiscard, gnu::always_inline]] status check(const extent& target) const noexcept {
    if (kind == type::atomic) return target.check_atomic(offset, size);
    return target.check(offset, size, kind == type::put ? access::write : access::read);
  }
};

/// Performs an atomic with the CPU and gives the old value. The mapped and served paths both use it,
/// which is what makes them atomic with each other.
template <class T>
[[gnu::always_inline]] inline T apply_atomic(std::byte* address, atomic_kind kind, T operand,
                                             T comparand) noexcept {
  const std::atomic_ref<T> cell(*reinterpret_cast<T*>(address));
  switch (kind) {
    case atomic_kind::add:
      return cell.fetch_add(operand);
    case atomic_kind::bit_and:
      return cell.fetch_and(operand);
    case atomic_kind::bit_or:
      return cell.fetch_or(operand);
    case atomic_kind::bit_xor:
      return cell.fetch_xor(operand);
    case atomic_kind::swap:
      return cell.exchange(operand);
    case atomic_kind::compare_swap:
      cell.compare_exchange_strong(comparand, operand);
  }
  return comparand;
}

[[gnu::always_inline]] inline std::uint64_t apply_atomic(std::byte* address,
                                                         const access_request& what) noexcept {
  if (what.size == 8) return apply_atomic(address, what.operation, what.operand, what.comparand);
  return apply_atomic(address, what.operation, static_cast<std::uint32_t>(what.operand),
                      static_cast<std::uint32_t>(what.comparand));
}

}  // namespace coucx::detail
