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
  return writer.put(segment_).put_bytes(rkey_).seal();
}

local_memory::local_memory(const context& ucx, mutable_buffer bytes, access rights)
    : region_(new detail::region(ucx.state(), detail::random_id())) {
  publish(bytes, rights, false);
}

local_memory local_memory::allocate(const context& ucx, std::size_t size, access rights, memory_type type) {
  local_memory memory;
  memory.region_.reset(new detail::region(ucx.state(), detail::random_id()));
  if (type == memory_type::host) {
    memory.region_->segment = detail::shared_segment::create(size, memory.region_->key);
    memory.publish({memory.region_->segment.data(), size}, rights, false);
  } else {
    memory.publish({nullptr, size, type}, rights, true);
  }
  return memory;
}

void local_memory::publish(mutable_buffer bytes, access rights, bool allocate) {
  detail::region& region = *region_;
  if (bytes.data() == nullptr && bytes.size() != 0 && !allocate) {
    detail::raise(errc::invalid_argument, "registering a null pointer");
  }
  region.rights = rights;
  void* start = bytes.data();
  if (bytes.size() != 0) {
    detail::check(region.map(bytes, allocate), "registering " + std::to_string(bytes.size()) +
                                                   (bytes.on_host() ? " bytes" : " bytes of device memory"));
  }
  if (allocate && region.native != nullptr) {
    ucp_mem_attr_t attributes{};
    attributes.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
    detail::check(ucp_mem_query(region.native, &attributes), "ucp_mem_query");
    start = attributes.address;
  }
  region.bytes = {start, bytes.size(), bytes.type(), &region};
  region.context->regions.add(region.key,
                              {reinterpret_cast<std::uintptr_t>(start), bytes.size(), rights, bytes.type()});
}

memory_descriptor local_memory::descriptor() const {
  if (!region_) detail::raise(errc::invalid_handle, "local_memory::descriptor");
  memory_descriptor described;
  described.extent_ = {reinterpret_cast<std::uintptr_t>(data()), size(), region_->rights, type()};
  described.segment_.key = region_->key;
  if (region_->rights == access::none || region_->native == nullptr) return described;
  if (region_->segment) described.segment_ = region_->segment.name();
  void* packed = nullptr;
  std::size_t length = 0;
  detail::check(ucp_rkey_pack(region_->context->native, region_->native, &packed, &length), "ucp_rkey_pack");
  const std::unique_ptr<void, decltype(&ucp_rkey_buffer_release)> owner(packed, ucp_rkey_buffer_release);
  described.rkey_.assign(static_cast<std::byte*>(packed), static_cast<std::byte*>(packed) + length);
  return described;
}

void local_memory::release::operator()(detail::region* owned) const noexcept {
  if (!owned->context->origin.inherited()) owned->context->regions.remove(owned->key);
  owned->segment.revoke();
  detail::region::unpin()(owned);
}

}  // namespace coucx
