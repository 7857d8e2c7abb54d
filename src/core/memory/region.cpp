#include "coucx/core/detail/memory/region.hpp"

#include "coucx/core/detail/ucx/status.hpp"

namespace coucx::detail {

region::~region() {
  if (native != nullptr && !context->origin.inherited()) ucp_mem_unmap(context->native, native);
}

ucs_status_t region::map(const_buffer memory, bool allocate) noexcept {
  ucp_mem_map_params_t params{};
  params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_PROT |
                      UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
  params.address = const_cast<std::byte*>(memory.data());
  params.length = memory.size();
  params.flags = allocate ? UCP_MEM_MAP_ALLOCATE : 0;
  params.memory_type = to_native(memory.type());
  params.prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE;
  // A rendezvous reads and writes through the registration, so one that peers never learn of allows both.
  if (rights != access::write) params.prot |= UCP_MEM_MAP_PROT_REMOTE_READ;
  if (rights != access::read) params.prot |= UCP_MEM_MAP_PROT_REMOTE_WRITE;
  return ucp_mem_map(context->native, &params, &native);
}

region::pin region::for_transfer(context_state& owner, const_buffer bytes) noexcept {
  std::unique_ptr<region> made(new (std::nothrow) region(owner.shared_from_this(), 0));
  if (!made || made->map(bytes, false) != UCS_OK) return pin_of(bytes.registration());
  made->underlying = pin_of(bytes.registration());
  return pin(made.release());
}

}  // namespace coucx::detail
