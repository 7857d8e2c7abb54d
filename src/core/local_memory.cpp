#include "coucx/core/local_memory.hpp"

#include "coucx/core/detail/ucx/status.hpp"
#include "coucx/core/detail/wire/sealed.hpp"

namespace coucx {

memory_descriptor memory_descriptor::parse(const_buffer bytes) {
  detail::wire_reader reader(detail::magic::memory, bytes);
  memory_descriptor parsed;
  auto& extent = parsed.extent_;
  extent = {reader.get<std::uint64_t>(), reader.get<std::uint64_t>(), reader.get<access>(),
            reader.get<memory_type>()};
  parsed.segment_ = reader.get<detail::segment_name>();
  parsed.rkey_ = reader.get_bytes();
  parsed.rdma_rkey_ = reader.get_bytes();
  // A mapped access is checked against the extent alone, so the segment must agree with it.
  const bool segment_agrees =
      parsed.segment_.inode == 0 ||
      (parsed.segment_.size == extent.size && extent.address % 8 == 0 && extent.type == memory_type::host);
  reader.finish(extent.rights <= access::read_write && extent.type <= memory_type::rocm &&
                extent.address + extent.size >= extent.address && segment_agrees);
  return parsed;
}

memory_descriptor memory_descriptor::from_native(std::uint64_t address, std::size_t size, const_buffer rkey,
                                                 access rights) {
  if (rkey.size() == 0 || rkey.size() > detail::seal_prefix::max_length / 2 || address + size < address) {
    detail::raise(errc::malformed, "memory_descriptor::from_native");
  }
  memory_descriptor plain;
  plain.extent_ = {address, size, rights, memory_type::host};
  plain.rkey_.assign(rkey.data(), rkey.data() + rkey.size());
  return plain;
}

std::vector<std::byte> memory_descriptor::serialise() const {
  detail::wire_writer writer(detail::magic::memory);
  writer.put(extent_.address).put(extent_.size).put(extent_.rights).put(extent_.type);
  return writer.put(segment_).put_bytes(rkey_).put_bytes(rdma_rkey_).seal();
}

local_memory::local_memory(const context& ucx, access rights)
    : region_(new detail::region(ucx.state(), detail::random_id())) {
  region_->rights = rights;
}

local_memory::local_memory(const context& ucx, mutable_buffer bytes, access rights)
    : local_memory(ucx, rights) {
  if (bytes.data() == nullptr && bytes.size() != 0)
    detail::raise(errc::invalid_argument, "registering a null pointer");
  region_->bytes = {bytes.data(), bytes.size(), bytes.type(), region_.get()};
  if (!bytes.on_host() && bytes.size() != 0) {
    ucp_mem_h native = nullptr;
    detail::check(region_->register_with(ucx.state()->transports.general(), native),
                  "registering " + std::to_string(bytes.size()) + " bytes of device memory");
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
  if (region_->segment) described.segment_ = region_->segment.name();
  detail::context_set& transports = region_->context->transports;
  described.rkey_ = region_->remote_key(transports.general());
  if (transports.offers(detail::context_kind::rdma))
    described.rdma_rkey_ = region_->remote_key(transports.get({detail::context_kind::rdma}));
  return described;
}

ucp_mem_h local_memory::native_handle() const noexcept try {
  ucp_mem_h native = nullptr;
  return size() != 0 && region_->register_with(region_->context->transports.general(), native) == UCS_OK
             ? native
             : nullptr;
} catch (const std::exception&) {
  return nullptr;
}

void local_memory::release::operator()(detail::region* owned) const noexcept {
  if (!owned->context->origin.inherited()) owned->context->regions.remove(owned->key);
  owned->segment.revoke();
  detail::region::unpin()(owned);
}

}  // namespace coucx
