#include "coucx/core/address.hpp"
#include "coucx/core/detail/wire/sealed.hpp"

namespace coucx {

address address::parse(const_buffer bytes) {
  detail::wire_reader reader(detail::magic::address, bytes);
  address parsed;
  parsed.profile_ = reader.get<detail::worker_profile>();
  parsed.network_ = reader.get_bytes();
  parsed.everywhere_ = reader.get_bytes();
  reader.finish(parsed.profile_.features <= feature::all);
  return parsed;
}

address address::from_native(const_buffer bytes) {
  if (bytes.size() == 0 || bytes.size() > detail::seal_prefix::max_length / 2) {
    detail::raise(errc::malformed, "address::from_native (no UCX address has this length)");
  }
  address plain;
  plain.network_.assign(bytes.data(), bytes.data() + bytes.size());
  return plain;
}

std::vector<std::byte> address::serialise() const {
  return detail::wire_writer(detail::magic::address)
      .put(profile_)
      .put_bytes(network_)
      .put_bytes(everywhere_)
      .seal();
}

}  // namespace coucx
