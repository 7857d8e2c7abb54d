#include "coucx/core/detail/ops/iov_list.hpp"

namespace coucx::detail {

void iov_list::add(const_buffer piece) {
  if (piece.size() == 0) return;
  piece = identified(piece);
  mixed_ = mixed_ || (count_ > 0 && piece.type() != type_);
  type_ = piece.type();
  if (piece.registration() != nullptr) pins_.push_back(region::pin_of(piece.registration()));
  // UCX has one type for the lists that it reads and those that it writes.
  static_cast<ucp_dt_iov_t*>(data())[count_++] = {const_cast<std::byte*>(piece.data()), piece.size()};
}

void iov_list::describe(ucp_request_param_t& param) const noexcept {
  if (count_ == 0) return;
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_MEMORY_TYPE;
  param.datatype = ucp_dt_make_iov();
  param.memory_type = to_native(type_);
}

}  // namespace coucx::detail
