#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "coucx/core/detail/memory/region_table.hpp"
#include "coucx/core/message_types.hpp"

namespace coucx::detail {

inline constexpr am_id control_am_id = max_am_id + 1;
inline constexpr am_id first_channel_am_id = control_am_id + 1;
inline constexpr unsigned channel_count = 64;
inline constexpr am_id am_id_count = first_channel_am_id + channel_count;

/// The flows of an endpoint.
enum class family : std::uint8_t { tag, stream, am, rma };
inline constexpr std::size_t family_count = 4;

enum class atomic_kind : std::uint8_t { add, bit_and, bit_or, bit_xor, swap, compare_swap };

/// The header of every message on the reserved id. Fields that a kind does not name are zero.
struct control {
  enum class type : std::uint8_t {
    hello,   // variant: features; key: the endpoint's ordinal; first: the grant for tags; second: the
             // grant for the other lanes; payload: the sender's address
    credit,  // variant: the lane; first: the amount
    close,   // Everything was sent. Answered by `closed`.
    closed,  //
    reset,   // The endpoint was dropped.
    put,     // key, offset: the start of the access; first: this piece's position; second: the whole
             // length; payload: the piece. Answered only if `call` is not zero.
    get,     // As put, with the piece's length in `size`.
    atomic,  // variant: the atomic_kind; size: the width; first: the operand; second: the comparand
    ping,    // Answered after everything before it.
    answer,  // variant: an errc or zero; first: the position, or the old value; size: as in the request
  };

  type kind = type::hello;
  std::uint8_t variant = 0;
  std::uint16_t size = 0;
  std::uint32_t call = 0;
  std::uint64_t first = 0;
  // A header may end here, which keeps answers within one cache line of a shared-memory queue.
  std::uint64_t key = 0;
  std::uint64_t offset = 0;
  std::uint64_t second = 0;

  static constexpr std::size_t short_size = 16;

  [[nodiscard]] const_buffer bytes() const noexcept {
    return {this, key == 0 && offset == 0 && second == 0 ? short_size : sizeof(control)};
  }

  /// Checks the whole of a put, get or atomic.
  [[nodiscard, gnu::always_inline]] status check(const extent& target) const noexcept {
    if (kind == type::atomic) return target.check_atomic(offset, size);
    return target.check(offset, second, kind == type::put ? access::write : access::read);
  }

  /// Gives nothing unless the header is well-formed for a payload of that size.
  [[nodiscard]] static std::optional<control> parse(const_buffer header, std::size_t payload_size) noexcept;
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
                                                         const control& request) noexcept {
  const auto kind = static_cast<atomic_kind>(request.variant);
  if (request.size == 8) return apply_atomic(address, kind, request.first, request.second);
  return apply_atomic(address, kind, static_cast<std::uint32_t>(request.first),
                      static_cast<std::uint32_t>(request.second));
}

/// Checks a put, get or atomic against `target`, and gives the bytes that it may touch.
[[nodiscard]] status locate(const control& request, std::size_t payload_size, const extent& target,
                            mutable_buffer& bytes) noexcept;

}  // namespace coucx::detail
