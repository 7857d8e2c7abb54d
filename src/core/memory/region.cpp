#include "coucx/core/detail/memory/region.hpp"

#include "coucx/core/detail/ucx/status.hpp"

namespace coucx::detail {

region::~region() {
  for (const registration* each = registrations_; each != nullptr; delete std::exchange(each, each->next)) {
    if (!context->origin.inherited()) ucp_mem_unmap(each->ucx->native.get(), each->native);
  }
}

const region::registration* region::find(const transport_context& ucx) const noexcept {
  const registration* each = registrations_.load(std::memory_order_acquire);
  while (each != nullptr && each->ucx != &ucx) each = each->next;
  return each;
}

ucs_status_t region::register_with(const transport_context& ucx, ucp_mem_h& native) const noexcept {
  if (find(ucx) == nullptr) {
    const std::lock_guard lock(registering_);
    const ucs_status_t code = find(ucx) == nullptr ? map(ucx, 0) : UCS_OK;
    if (code != UCS_OK) return code;
  }
  native = find(ucx)->native;
  return UCS_OK;
}

void region::allocate(std::size_t size, memory_type type) {
  bytes = {nullptr, size, type, this};
  if (size == 0) return;
  check(map(context->transports.general(), UCP_MEM_MAP_ALLOCATE),
        "allocating " + std::to_string(size) + " bytes of device memory");
  ucp_mem_attr_t attributes{};
  attributes.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
  check(ucp_mem_query(registrations_.load()->native, &attributes), "ucp_mem_query");
  bytes = {attributes.address, size, type, this};
}

std::vector<std::byte> region::remote_key(const transport_context& ucx) const {
  ucp_mem_h native = nullptr;
  check(register_with(ucx, native), "registering " + std::to_string(bytes.size()) + " bytes (see ulimit -l)");
  void* packed = nullptr;
  std::size_t length = 0;
  check(ucp_rkey_pack(ucx.native.get(), native, &packed, &length), "ucp_rkey_pack");
  const std::unique_ptr<void, decltype(&ucp_rkey_buffer_release)> owner(packed, ucp_rkey_buffer_release);
  return {static_cast<std::byte*>(packed), static_cast<std::byte*>(packed) + length};
}

[[gnu::noinline]] ucs_status_t region::map(const transport_context& ucx, unsigned flags) const noexcept {
  std::unique_ptr<registration> made(new (std::nothrow) registration{&ucx, nullptr, registrations_});
  if (!made) return UCS_ERR_NO_MEMORY;
  ucp_mem_map_params_t params{};
  params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_PROT |
                      UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
  params.address = bytes.data();
  params.length = bytes.size();
  params.flags = flags;
  params.memory_type = to_native(bytes.type());
  params.prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE;
  // A rendezvous reads and writes through the registration, so one that peers never learn of allows both.
  if (rights != access::write) params.prot |= UCP_MEM_MAP_PROT_REMOTE_READ;
  if (rights != access::read) params.prot |= UCP_MEM_MAP_PROT_REMOTE_WRITE;
  const ucs_status_t code = ucp_mem_map(ucx.native.get(), &params, &made->native);
  if (code == UCS_OK) registrations_.store(made.release(), std::memory_order_release);
  return code;
}

region::pin region::for_transfer(context_state& owner, const_buffer bytes) noexcept {
  std::unique_ptr<region> made(new (std::nothrow) region(owner.shared_from_this(), 0));
  if (!made) return pin_of(bytes.registration());
  made->bytes = {const_cast<std::byte*>(bytes.data()), bytes.size(), bytes.type()};
  made->underlying = pin_of(bytes.registration());
  return pin(made.release());
}

}  // namespace coucx::detail
