#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "coucx/base/buffer.hpp"

namespace coucx::detail {

static_assert(std::endian::native == std::endian::little, "the wire format is little-endian");

/// Covers the handshake, addresses, memory descriptors and control messages.
inline constexpr std::uint16_t protocol_version = 4;

/// What a sealed value is. On the wire the four letters read "cxHS", "cxAD", "cxMD" and "cxMC".
enum class magic : std::uint32_t {
  handshake = 0x53487863,
  address = 0x44417863,
  memory = 0x444d7863,
  catalog = 0x434d7863
};

/// A sealed value is this prefix, `length` bytes of fields, and the CRC-32 of both.
struct seal_prefix {
  magic kind;
  std::uint16_t version;
  std::uint16_t reserved;
  std::uint32_t length;

  static constexpr std::uint32_t max_length = 256 << 10;

  /// Throws unless this is a `wanted` of our version. Gives the size of the whole value.
  [[nodiscard]] std::size_t check(magic wanted) const;
};

/// Takes the first of several sealed values off `bytes`.
[[nodiscard]] const_buffer take_sealed(magic kind, const_buffer& bytes);

class wire_writer {
 public:
  explicit wire_writer(magic kind);

  template <plain_data T>
  wire_writer& put(const T& value) {
    static_assert(std::has_unique_object_representations_v<T>, "padding would leak memory contents");
    return append(bytes_of(value));
  }
  wire_writer& put_bytes(const_buffer bytes);
  [[nodiscard]] std::vector<std::byte> seal();

 private:
  wire_writer& append(const_buffer bytes);

  std::vector<std::byte> bytes_;
};

/// Checks the seal, then reads fields. Throws errc::malformed or errc::incompatible.
class wire_reader {
 public:
  wire_reader(magic kind, const_buffer sealed);

  template <plain_data T>
  [[nodiscard]] T get() {
    return value_from<T>(take(sizeof(T)));
  }
  /// Reads what put_bytes() wrote.
  template <plain_data T>
  [[nodiscard]] std::vector<T> get_all() {
    const const_buffer bytes = take_list(sizeof(T));
    std::vector<T> values(bytes.size() / sizeof(T));
    copy_host(reinterpret_cast<std::byte*>(values.data()), bytes.data(), bytes.size());
    return values;
  }
  [[nodiscard]] std::vector<std::byte> get_bytes() { return get_all<std::byte>(); }
  /// Throws unless `valid` holds and every field has been read.
  void finish(bool valid) const;

 private:
  const_buffer take(std::size_t size);
  const_buffer take_list(std::size_t element_size);

  magic kind_;
  const_buffer rest_;
};

}  // namespace coucx::detail
