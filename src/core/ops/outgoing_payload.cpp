#include "coucx/core/detail/ops/outgoing_payload.hpp"

namespace coucx::detail {

status outgoing_payload::prepare(const sending_link& link, std::span<const const_buffer> pieces,
                                 std::size_t header_size, bool must_copy) {
  const std::size_t size = total_size(pieces);
  // UCX would put a short list into a whole segment, which costs the receiver more than it is charged.
  bool copies = must_copy || (pieces.size() != 1 && size <= short_message);
  const bool meets_card = link.path().rdma && size + header_size > always_copied;
  for (const const_buffer& each : pieces) {
    whole_ = identified(each);
    if (copies || !meets_card || whole_.size() == 0 || !whole_.on_host()) continue;
    copies = (whole_.ordinary() && size < card_copy_limit) || !offer_to_card(link, whole_);
  }
  if (pieces.size() != 1) {
    whole_ = {};
    copies = list_.emplace(pieces).mixes_memory_types() || copies;
    elements_ = {list_->data(), list_->count()};
  }
  if (!copies) return {};
  list_.reset();
  copy_ = block(size);
  whole_ = copy_.bytes();
  return gather(*link.context, pieces, copy_.data());
}

// For a piece of a list, the registration only shows that UCX's own will work, and fills its cache.
bool outgoing_payload::offer_to_card(const sending_link& link, const_buffer& piece) {
  if (piece.registration() == nullptr || piece.registration()->context.get() != link.context) {
    registered_ = region::for_transfer(*link.context, piece);
    piece = {piece.data(), piece.size(), piece.type(), registered_.get()};
  }
  return piece.registration() != nullptr && piece.registration()->register_with(*link.ucp) != nullptr;
}

const const_buffer& outgoing_payload::describe(ucp_request_param_t& param) const noexcept {
  if (!list_) return whole_;
  list_->describe(param);
  return elements_;
}

}  // namespace coucx::detail
