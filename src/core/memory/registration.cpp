#include "coucx/core/detail/memory/registration.hpp"

#include <ucm/api/ucm.h>

#include <mutex>

#include "coucx/core/detail/ucx/memory_types.hpp"
#include "coucx/core/detail/ucx/status.hpp"

namespace coucx::detail {

registration::registration(const transport_context& ucx, mutable_buffer bytes, unsigned flags)
    : native_(nullptr, {&ucx, {}}) {
  // There is no point in giving rights: UCX ignores them.
  ucp_mem_map_params_t params{};
  params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
  params.address = bytes.data();
  params.length = bytes.size();
  params.flags = flags;
  params.memory_type = to_native(bytes.type());
  ucp_mem_h made = nullptr;
  if (const ucs_status_t code = ucp_mem_map(ucx.native.get(), &params, &made); code != UCS_OK) {
    const std::string size = std::to_string(bytes.size()) + " bytes";
    check(code, (flags & UCP_MEM_MAP_ALLOCATE) != 0
                    ? "allocating " + size + " of device memory"
                    : "registering " + size + " (they must be writable; see also ulimit -l)");
  }
  native_.reset(made);
}

// No call bypasses the cache, but it forgets a range on hearing that it was unmapped. The first report keeps
// us from getting another's entry, and the second keeps others from getting ours.
registration registration::exclusive(const transport_context& ucx, mutable_buffer bytes) {
  if (!ucx.needs.cards) return {ucx, bytes};
  static constinit std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  ucm_vm_munmap(bytes.data(), bytes.size());
  registration made(ucx, bytes);
  ucm_vm_munmap(bytes.data(), bytes.size());
  static constinit std::uint64_t any = 0;
  const registration next_use(ucx, bytes_of(any));  // The cache acts on reports only then.
  return made;
}

void* registration::address() const {
  ucp_mem_attr_t attributes{};
  attributes.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
  check(ucp_mem_query(native(), &attributes), "ucp_mem_query");
  return attributes.address;
}

std::vector<std::byte> registration::remote_key() const {
  void* packed = nullptr;
  std::size_t length = 0;
  check(ucp_rkey_pack(context().native.get(), native(), &packed, &length), "ucp_rkey_pack");
  const std::unique_ptr<void, decltype(&ucp_rkey_buffer_release)> owner(packed, ucp_rkey_buffer_release);
  return {static_cast<std::byte*>(packed), static_cast<std::byte*>(packed) + length};
}

}  // namespace coucx::detail
