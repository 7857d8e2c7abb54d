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
  const region* registration = bytes.registration();
  if (registration != nullptr && registration->context.get() == context && registration->native != nullptr) {
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
    param.memh = registration->native;
  }
}

}  // namespace coucx::detail
