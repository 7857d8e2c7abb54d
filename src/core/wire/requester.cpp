#include "coucx/core/detail/wire/requester.hpp"

#include <cstdio>
#include <cstdlib>

namespace coucx::detail {

void requester::wrong_thread() noexcept {
  std::fputs("coucx: a handle was used from a thread that does not run its event loop\n", stderr);
  std::abort();
}

void requester::describe_special(ucp_request_param_t& param, const_buffer bytes) const noexcept {
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE;
  param.memory_type = to_native(bytes.type());
  const region* memory = bytes.registration();
  if (memory == nullptr || memory->context.get() != context || bytes.size() == 0) return;
  param.memh = memory->register_with(*ucp);
  // If that has failed, UCX registers what it needs, or reports why it cannot.
  if (param.memh != nullptr) param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
}

}  // namespace coucx::detail
