#include "coucx/core/local_memory.hpp"

#include "coucx/core/detail/ucx/status.hpp"
#include "coucx/core/detail/wire/sealed.hpp"

namespace coucx {
namespace {

/// The UCP contexts through which a peer might reach memory of that type natively. Each that has cards pins
/// it again.
std::vector<detail::context_kind> contexts_to_expose(detail::context_state& owner, memory_type type) {
  using enum detail::context_kind;
  if (owner.options.shared_fate) return {general};
  detail::context_set& transports = owner.transports;
  std::vector<detail::context_kind> kinds;
  if (transports.has(general) || !owner.chooses_workers) kinds.push_back(general);
  if (transports.has(one_peer) && transports.needs().pins_memory()) kinds.push_back(one_peer);
  if (transports.offers(rdma)) kinds.push_back(rdma);
  if (transports.offers(same_host) && type == memory_type::cuda) kinds.push_back(same_host);
  return kinds;
}

}  // namespace

memory_descriptor memory_descriptor::parse(const_buffer bytes) {
  detail::wire_reader reader(detail::magic::memory, bytes);
  memory_descriptor parsed;
  auto& extent = parsed.extent_;
  extent = {reader.get<std::uint64_t>(), reader.get<std::uint64_t>(), reader.get<access>(),
            reader.get<memory_type>()};
  parsed.segment_ = reader.get<detail::segment_name>();
  parsed.live_cell_ = reader.get<std::uint64_t>();
  bool has_empty_key = false;
  for (auto count = reader.get<std::uint8_t>(); count > 0; --count) {
    parsed.keys_.push_back({reader.get<detail::context_kind>(), reader.get_bytes(), reader.get_bytes(),
                            reader.get<std::uint64_t>()});
    has_empty_key = has_empty_key || parsed.keys_.back().region.empty();
  }
  // A mapped access is checked against the extent alone, so the segment must agree with it.
  const bool segment_agrees =
      parsed.segment_.inode == 0 ||
      (parsed.segment_.size == extent.size && extent.address % 8 == 0 && extent.type == memory_type::host);
  reader.finish(extent.rights <= access::read_write && extent.type <= memory_type::rocm &&
                extent.address + extent.size >= extent.address && segment_agrees && !has_empty_key);
  return parsed;
}

memory_descriptor memory_descriptor::from_native(std::uint64_t address, std::size_t size, const_buffer rkey,
                                                 access rights) {
  if (rkey.size() == 0 || rkey.size() > detail::seal_prefix::max_length / 2 || address + size < address) {
    detail::raise(errc::malformed, "memory_descriptor::from_native");
  }
  memory_descriptor plain;
  plain.extent_ = {address, size, rights, memory_type::host};
  plain.keys_.push_back({.region = {rkey.data(), rkey.data() + rkey.size()}});
  return plain;
}

std::vector<std::byte> memory_descriptor::serialise() const {
  detail::wire_writer writer(detail::magic::memory);
  writer.put(extent_.address).put(extent_.size).put(extent_.rights).put(extent_.type);
  writer.put(segment_).put(live_cell_).put(static_cast<std::uint8_t>(keys_.size()));
  for (const detail::native_keys& each : keys_)
    writer.put(each.kind).put_bytes(each.region).put_bytes(each.board).put(each.slot_address);
  return writer.seal();
}

const detail::native_keys* memory_descriptor::keys_for(detail::context_kind kind) const noexcept {
  const auto found = std::ranges::find(keys_, kind, &detail::native_keys::kind);
  return found != keys_.end() ? &*found : nullptr;
}

std::span<const std::byte> memory_descriptor::native_bytes() const noexcept {
  const detail::native_keys* keys = keys_for(detail::context_kind::general);
  return keys != nullptr ? keys->region : std::span<const std::byte>();
}

local_memory::local_memory(const context& ucx, access rights)
    : region_(new detail::region(ucx.state(), detail::random_id())) {
  region_->rights = rights;
}

local_memory::local_memory(const context& ucx, mutable_buffer bytes, access rights)
    : local_memory(ucx, rights) {
  take(bytes);
}

void local_memory::take_constant(const_buffer bytes) {
  if (region_->rights != access::read && region_->rights != access::none)
    detail::raise(errc::invalid_argument, "registering constant bytes with the right to write");
  region_->is_constant = true;
  take({const_cast<std::byte*>(bytes.data()), bytes.size(), bytes.type()});
}

void local_memory::take(mutable_buffer bytes) {
  if (bytes.data() == nullptr && bytes.size() != 0)
    detail::raise(errc::invalid_argument, "registering a null pointer");
  bytes = detail::identified(bytes);
  region_->bytes = {bytes.data(), bytes.size(), bytes.type(), region_.get()};
  if (!bytes.on_host() && bytes.size() != 0) {
    // It throws if UCX cannot use that memory.
    const detail::registration trial(region_->context->transports.get({detail::context_kind::device_copy}),
                                     bytes);
  }
  region_->context->regions.add(region_->key, extent());
}

local_memory local_memory::allocate(const context& ucx, std::size_t size, access rights, memory_type type) {
  local_memory memory(ucx, rights);
  detail::region& region = *memory.region_;
  if (type == memory_type::host) {
    region.segment = detail::shared_segment::create(size, region.key);
    region.bytes = {region.segment.data(), size, type, &region};
  } else {
    region.allocate(size, type);
  }
  region.context->regions.add(region.key, memory.extent());
  return memory;
}

detail::extent local_memory::extent() const noexcept {
  return {reinterpret_cast<std::uintptr_t>(data()), size(), region_->rights, type()};
}

memory_descriptor local_memory::descriptor() const {
  if (!region_) detail::raise(errc::invalid_handle, "local_memory::descriptor");
  memory_descriptor described;
  described.extent_ = extent();
  described.segment_.key = region_->key;
  if (region_->rights == access::none || size() == 0) return described;
  if (region_->segment) {
    described.segment_ = region_->segment.name();
  } else if (type() == memory_type::host) {
    described.live_cell_ = region_->exposed.live_cell();
  }
  detail::context_state& owner = *region_->context;
  for (const detail::context_kind kind : contexts_to_expose(owner, type())) {
    const detail::transport_context& through = owner.transports.get({kind});
    try {
      described.keys_.push_back(region_->exposed.keys(through, buffer()));
    } catch (const error&) {
      // UCX has a card register memory for writing too. Without a key, our loop serves the peer's gets.
      if (!region_->is_constant) throw;
    }
  }
  return described;
}

ucp_mem_h local_memory::native_handle() const noexcept try {
  return size() != 0 ? region_->register_with(region_->context->transports.general()) : nullptr;
} catch (const std::exception&) {
  return nullptr;
}

void local_memory::release::operator()(detail::region* owned) const noexcept {
  if (!owned->context->origin.inherited()) {
    owned->context->regions.remove(owned->key);
    owned->exposed.withdraw();
  }
  owned->segment.revoke();
  detail::region::unpin()(owned);
}

}  // namespace coucx
