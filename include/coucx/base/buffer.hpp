#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>

#include "coucx/base/error.hpp"

namespace coucx {

/// Where memory lives. coucx never reads or writes device memory with the CPU.
/// @ingroup memory
enum class memory_type : std::uint8_t {
  host,  ///< Ordinary memory.
  cuda,  ///< NVIDIA device memory.
  rocm,  ///< AMD device memory.
};

template <class Byte>
class basic_buffer;

namespace detail {

class region;

template <class T>
inline constexpr bool is_buffer = false;
template <class Byte>
inline constexpr bool is_buffer<basic_buffer<Byte>> = true;

/// Views are trivially copyable too, but sending their pointers is never what the caller meant.
template <class T>
concept plain_data = std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> &&
                     !is_buffer<std::remove_cv_t<T>> && !std::ranges::enable_view<std::remove_cv_t<T>>;

template <class Range>
using element_of = std::remove_reference_t<std::ranges::range_reference_t<Range>>;

}  // namespace detail

/// A contiguous range of trivially copyable elements, such as an array, vector, span or string.
/// @ingroup memory
template <class Range>
concept byte_range = std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
                     detail::plain_data<detail::element_of<Range>>;

/// A view of the bytes that an operation reads or writes. Any byte_range converts to one.
///
/// A view made from a local_memory or a pooled_buffer also carries its registration and memory type.
/// The bytes must outlive the await.
/// @ingroup memory
template <class Byte>
class basic_buffer {
  static constexpr bool read_only = std::is_const_v<Byte>;
  using untyped = std::conditional_t<read_only, const void, void>;

 public:
  /// No bytes.
  basic_buffer() = default;

  /// `size` bytes at `data`. Device memory is recognised by itself; giving its `type` saves the lookup.
  basic_buffer(untyped* data, std::size_t size, memory_type type = memory_type::host) noexcept
      : data_(static_cast<Byte*>(data)), size_(size), origin_(static_cast<std::uintptr_t>(type)) {}

  /// @cond
  // Field by field, so that a view stays in registers. Copied as a block, it is read back in wider loads
  // than it was stored with, which stalls the processor for longer than a whole send takes.
  // NOLINTNEXTLINE(modernize-use-equals-default)
  basic_buffer(const basic_buffer& other) noexcept
      : data_(other.data_), size_(other.size_), origin_(other.origin_) {}
  basic_buffer& operator=(const basic_buffer&) = default;
  /// @endcond

  /// All of `range`. A writable view cannot be made of a temporary container.
  template <byte_range Range>
    requires(read_only || (!std::is_const_v<detail::element_of<Range>> && std::ranges::borrowed_range<Range>))
  basic_buffer(Range&& range) noexcept
      : basic_buffer(std::ranges::data(range), std::ranges::size(range) * sizeof(detail::element_of<Range>)) {
  }

  /// A read-only view of a writable one.
  template <std::same_as<std::byte> Other>
    requires read_only
  basic_buffer(const basic_buffer<Other>& other) noexcept
      : data_(other.data_), size_(other.size_), origin_(other.origin_) {}

  /// The first byte.
  [[nodiscard]] Byte* data() const noexcept { return data_; }
  /// The length in bytes.
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  /// Where the bytes live.
  [[nodiscard]] memory_type type() const noexcept { return static_cast<memory_type>(origin_ & type_bits); }

  /// `count` bytes from `offset`, with the same registration. Throws errc::out_of_bounds.
  [[nodiscard]] basic_buffer slice(std::size_t offset, std::size_t count) const {
    if (offset > size_ || count > size_ - offset) detail::raise(errc::out_of_bounds, "buffer::slice");
    return {data_ + offset, count, type(), registration()};
  }

  /// @cond
  basic_buffer(untyped* data, std::size_t size, memory_type type, const detail::region* region) noexcept
      : data_(static_cast<Byte*>(data)),
        size_(size),
        origin_(reinterpret_cast<std::uintptr_t>(region) | static_cast<std::uintptr_t>(type)) {}
  [[nodiscard]] const detail::region* registration() const noexcept {
    return reinterpret_cast<const detail::region*>(origin_ & ~type_bits);
  }
  [[nodiscard]] bool ordinary() const noexcept { return origin_ == 0; }
  [[nodiscard]] bool on_host() const noexcept { return type() == memory_type::host; }
  /// @endcond

 private:
  template <class>
  friend class basic_buffer;
  static constexpr std::uintptr_t type_bits = 3;

  Byte* data_ = nullptr;
  std::size_t size_ = 0;
  std::uintptr_t origin_ = 0;  // The registration, with the memory type in its low bits.
};

/// Bytes to send.
/// @ingroup memory
using const_buffer = basic_buffer<const std::byte>;

/// Room to receive into.
/// @ingroup memory
using mutable_buffer = basic_buffer<std::byte>;

/// The bytes of one trivially copyable object; writable unless it is const.
/// @ingroup memory
template <detail::plain_data T>
[[nodiscard]] auto bytes_of(T& object) noexcept {
  return std::conditional_t<std::is_const_v<T>, const_buffer, mutable_buffer>(&object, sizeof(T));
}

/// Views host bytes as characters.
/// @ingroup memory
[[nodiscard]] inline std::string_view as_text(const_buffer bytes) noexcept {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Copies host bytes, aligned or not, into a `T`. Throws errc::malformed unless the sizes are equal.
/// @ingroup memory
template <detail::plain_data T>
[[nodiscard]] T value_from(const_buffer bytes) {
  if (bytes.size() != sizeof(T)) [[unlikely]]
    detail::raise(errc::malformed, "value_from: wrong size");
  T value;
  std::memcpy(&value, bytes.data(), sizeof(T));
  return value;
}

namespace detail {

/// memcpy that accepts empty ranges, and spares short ones the library call.
[[gnu::always_inline]] inline void copy_host(std::byte* to, const std::byte* from,
                                             std::size_t size) noexcept {
  if (size - 8 <= 8) {
    std::memcpy(to, from, 8);
    std::memcpy(to + size - 8, from + size - 8, 8);
  } else if (size - 16 <= 16) {
    std::memcpy(to, from, 16);
    std::memcpy(to + size - 16, from + size - 16, 16);
  } else if (size != 0) {
    std::memcpy(to, from, size);
  }
}

template <class Byte>
std::size_t total_size(std::span<const basic_buffer<Byte>> pieces) noexcept {
  std::size_t total = 0;
  for (const auto& piece : pieces) total += piece.size();
  return total;
}

}  // namespace detail
}  // namespace coucx
