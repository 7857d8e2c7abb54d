#include "coucx/core/detail/wire/sealed.hpp"

#include <ucs/algorithm/crc.h>

#include <string>
#include <utility>

namespace coucx::detail {
namespace {

using checksum = std::uint32_t;

std::string name_of(magic kind) {
  if (kind == magic::handshake) return "handshake";
  if (kind == magic::catalog) return "memory catalog";
  return kind == magic::address ? "address" : "memory descriptor";
}

checksum checksum_of(const_buffer bytes) { return ucs_crc32(0, bytes.data(), bytes.size()); }

[[noreturn]] void reject(magic kind, std::string_view why) {
  raise(errc::malformed, "reading the " + name_of(kind) + " (" + std::string(why) + ')');
}

}  // namespace

std::size_t seal_prefix::check(magic wanted) const {
  if (kind != wanted) reject(wanted, "it is not one from coucx");
  if (version != protocol_version) {
    raise(errc::incompatible, "reading the " + name_of(wanted) + " (it has protocol version " +
                                  std::to_string(version) + ", and we have " +
                                  std::to_string(protocol_version) + ')');
  }
  if (length > max_length) reject(wanted, "it is too long");
  return sizeof(seal_prefix) + length + sizeof(checksum);
}

const_buffer take_sealed(magic kind, const_buffer& bytes) {
  const bool has_prefix = bytes.size() >= sizeof(seal_prefix);
  const std::size_t size =
      has_prefix ? value_from<seal_prefix>(bytes.slice(0, sizeof(seal_prefix))).check(kind) : SIZE_MAX;
  if (size > bytes.size()) reject(kind, "it is cut short");
  return std::exchange(bytes, bytes.slice(size, bytes.size() - size)).slice(0, size);
}

wire_writer::wire_writer(magic kind) { put(seal_prefix{kind, protocol_version, 0, 0}); }

wire_writer& wire_writer::append(const_buffer bytes) {
  const std::size_t end = bytes_.size();
  bytes_.resize(end + bytes.size());
  copy_host(bytes_.data() + end, bytes.data(), bytes.size());
  return *this;
}

wire_writer& wire_writer::put_bytes(const_buffer bytes) {
  return put(static_cast<std::uint32_t>(bytes.size())).append(bytes);
}

std::vector<std::byte> wire_writer::seal() {
  const auto length = static_cast<std::uint32_t>(bytes_.size() - sizeof(seal_prefix));
  std::memcpy(bytes_.data() + offsetof(seal_prefix, length), &length, sizeof(length));
  put(checksum_of(bytes_));
  return std::move(bytes_);
}

wire_reader::wire_reader(magic kind, const_buffer sealed) : kind_(kind), rest_(sealed) {
  const auto prefix = get<seal_prefix>();
  if (prefix.check(kind) != sealed.size()) reject(kind, "its length is wrong");
  const const_buffer fields = take(prefix.length);
  if (get<checksum>() != checksum_of(sealed.slice(0, sealed.size() - sizeof(checksum)))) {
    reject(kind, "its checksum is wrong");
  }
  rest_ = fields;
}

const_buffer wire_reader::take(std::size_t size) {
  if (size > rest_.size()) reject(kind_, "it is cut short");
  return std::exchange(rest_, rest_.slice(size, rest_.size() - size)).slice(0, size);
}

const_buffer wire_reader::take_list(std::size_t element_size) {
  const auto size = get<std::uint32_t>();
  if (size % element_size != 0) reject(kind_, "a field is invalid");
  return take(size);
}

void wire_reader::finish(bool valid) const {
  if (!valid || rest_.size() != 0) reject(kind_, "a field is invalid");
}

}  // namespace coucx::detail
