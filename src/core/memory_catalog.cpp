#include "coucx/core/memory_catalog.hpp"

#include "coucx/core/detail/wire/sealed.hpp"

namespace coucx {

// It is a sealed count, and then that many sealed descriptors.

memory_catalog memory_catalog::parse(const_buffer bytes) {
  detail::wire_reader head(detail::magic::catalog, detail::take_sealed(detail::magic::catalog, bytes));
  memory_catalog parsed;
  for (auto count = head.get<std::uint64_t>(); count > 0; --count)
    parsed.descriptors.push_back(memory_descriptor::parse(detail::take_sealed(detail::magic::memory, bytes)));
  head.finish(bytes.size() == 0);
  return parsed;
}

std::vector<std::byte> memory_catalog::serialise() const {
  auto bytes = detail::wire_writer(detail::magic::catalog).put(std::uint64_t{descriptors.size()}).seal();
  for (const memory_descriptor& each : descriptors)
    std::ranges::copy(each.serialise(), std::back_inserter(bytes));
  return bytes;
}

std::vector<remote_memory> memory_catalog::import(endpoint& through) const {
  std::vector<remote_memory> imported;
  imported.reserve(descriptors.size());
  for (const memory_descriptor& each : descriptors) imported.emplace_back(through, each);
  return imported;
}

}  // namespace coucx
