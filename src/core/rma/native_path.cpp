#include "core/rma/native_path.hpp"

#include "core/ucx/version.hpp"
#include "coucx/core/detail/ops/request.hpp"

namespace coucx::detail {
namespace {

template <class Submit>
task<status> natively(ref<remote_region> target, const_buffer local, Submit submit) {
  auto call = ucp_call(target->link.get(), "remote access", local, submit);
  co_return co_await status_of(call);
}

task<status> atomic_natively(ref<remote_region> target, access_request request, std::uint64_t& old_value) {
  peer_link& endpoint = *target->link;
  // UCX would never complete it.
  if (!endpoint.context->options.shared_fate && !endpoint.path().one_sided &&
      !ucx::emulates_atomics_in_peer_mode()) {
    co_return status::from_value(UCS_ERR_UNSUPPORTED);
  }
  static constexpr std::array codes{UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_AND,  UCP_ATOMIC_OP_OR,
                                    UCP_ATOMIC_OP_XOR, UCP_ATOMIC_OP_SWAP, UCP_ATOMIC_OP_CSWAP};
  const ucp_atomic_op_t code = codes.at(static_cast<std::size_t>(request.operation));
  // For compare-and-swap, UCX takes the comparand as the operand and the new value in the reply.
  const std::uint64_t operand = code == UCP_ATOMIC_OP_CSWAP ? request.comparand : request.operand;
  std::uint64_t reply = request.operand;
  auto call = ucp_call(&endpoint, "atomic", {}, [&](ucp_request_param_t& param) {
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    param.datatype = ucp_dt_make_contig(request.size);
    param.reply_buffer = &reply;
    return ucp_atomic_op_nbx(endpoint.native(), code, &operand, 1, target->bounds.address + request.offset,
                             target->rkey.get(), &param);
  });
  const status outcome = co_await status_of(call);
  old_value = reply;
  co_return outcome;
}

}  // namespace

task<status> access_natively(remote_region& target, const access_request& what, const_buffer from,
                             mutable_buffer into, std::uint64_t& old_value) {
  if (what.kind == access_request::type::atomic) return atomic_natively(ref(&target), what, old_value);
  const std::uint64_t address = target.bounds.address + what.offset;
  if (what.kind == access_request::type::put) {
    return natively(ref(&target), from, [&target, address, from](const ucp_request_param_t& param) {
      return ucp_put_nbx(target.link->native(), from.data(), from.size(), address, target.rkey.get(), &param);
    });
  }
  return natively(ref(&target), into, [&target, address, into](const ucp_request_param_t& param) {
    return ucp_get_nbx(target.link->native(), into.data(), into.size(), address, target.rkey.get(), &param);
  });
}

}  // namespace coucx::detail
