#include "coucx/core/detail/ops/send.hpp"

namespace coucx::detail {
namespace {

// Credit is spent only when the call is made, since a cancellation can still come before it.
auto send_call(send_kind kind, peer_link& endpoint, const envelope& to, std::size_t size, const_buffer data,
               const iov_list* list = nullptr) {
  return ucp_call(&endpoint, name_of(kind), data,
                  [=, &endpoint, &to, sequence = std::uint32_t()](ucp_request_param_t& param) mutable {
                    endpoint.outgoing(family_of(kind)).spend(cost_of(kind, to, size));
                    if (!header_fits(endpoint, to))
                      sequence =
                          endpoint.post_header(static_cast<am_id>(to.tag_or_id), {to.header, to.header_size});
                    const envelope headless{headless_am_id, bytes_of(sequence).data(), sizeof(sequence)};
                    const envelope& sent = header_fits(endpoint, to) ? to : headless;
                    if (list == nullptr) return submit(kind, endpoint, sent, data, param);
                    list->describe(param);
                    return submit(kind, endpoint, sent, {list->data(), list->count()}, param);
                  });
}

// More stream data than there is room for goes in as many parts as it takes.
task<status> send_in_parts(peer_link& endpoint, std::span<const const_buffer> pieces,
                           semaphore::permit& turn) {
  flow& credit = endpoint.outgoing(family::stream);
  const envelope nowhere;
  for (const const_buffer& piece : pieces) {
    for (std::size_t sent = 0; sent < piece.size();) {
      status outcome = co_await credit.admit(turn);
      if (outcome.failed()) co_return outcome;
      const std::size_t count = std::min(piece.size() - sent, stream_room(endpoint, credit));
      auto call = send_call(send_kind::stream, endpoint, nowhere, count, piece.slice(sent, count));
      outcome = co_await status_of(call);
      if (outcome.failed()) co_return outcome;
      sent += count;
    }
  }
  co_return {};
}

/// The datatype of one const_buffer that UCX copies into its segment.
ucp_datatype_t copied_buffer() noexcept {
  static const ucp_datatype_t shared = [] {
    ucp_generic_dt_ops_t calls{};
    calls.start_pack = [](void* /*context*/, const void* bytes, std::size_t /*count*/) {
      return const_cast<void*>(bytes);
    };
    calls.packed_size = [](void* bytes) { return static_cast<const_buffer*>(bytes)->size(); };
    calls.pack = [](void* pointer, std::size_t offset, void* to, std::size_t room) {
      const auto& bytes = *static_cast<const_buffer*>(pointer);
      const std::size_t count = std::min(room, bytes.size() - offset);
      copy_host(static_cast<std::byte*>(to), bytes.data() + offset, count);
      return count;
    };
    return make_datatype(calls);
  }();
  return shared;
}

}  // namespace

ucp_datatype_t make_datatype(ucp_generic_dt_ops_t calls) noexcept {
  calls.finish = [](void* /*state*/) {};
  ucp_datatype_t made = 0;
  ucp_dt_create_generic(&calls, nullptr, &made);
  return made;
}

ucs_status_ptr_t submit_tag_frame(const peer_link& endpoint, const tag_t& tag, bool synchronous,
                                  const const_buffer& data, ucp_request_param_t& param) noexcept {
  const std::size_t count = data.size();
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
  param.flags = endpoint.am_flags();
  if (synchronous) {
    param.flags |= UCP_AM_SEND_FLAG_RNDV;  // A rendezvous ends only once a receive has matched it.
  } else if (count < rendezvous_threshold && count + sizeof(tag) >= rendezvous_threshold) {
    param.flags |= UCP_AM_SEND_FLAG_EAGER;  // UCX would count the tag towards the threshold.
  } else if (endpoint.path().copies_short_frames && count <= short_message && data.ordinary() &&
             cpu_may_touch(data) && (param.op_attr_mask & UCP_OP_ATTR_FIELD_DATATYPE) == 0) {
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
    param.datatype = copied_buffer();
    return ucp_am_send_nbx(endpoint.native(), tag_am_id, &tag, sizeof(tag), &data, 1, &param);
  }
  return ucp_am_send_nbx(endpoint.native(), tag_am_id, &tag, sizeof(tag), data.data(), count, &param);
}

task<status> send_pieces(send_kind kind, peer_link& endpoint, const envelope& to,
                         std::span<const const_buffer> pieces) {
  if (endpoint.state().failed()) co_return endpoint.state();
  if (kind == send_kind::am && to.tag_or_id > max_am_id) co_return errc::invalid_argument;
  if (to.header_size > endpoint.max_am_header()) co_return errc::header_too_large;
  flow& credit = endpoint.outgoing(family_of(kind));
  const std::size_t size = total_size(pieces);
  if (kind == send_kind::stream && size == 0) co_return credit.state();
  const iov_list list(pieces);
  if (list.mixes_memory_types()) co_return errc::invalid_argument;

  semaphore::permit turn;
  const status admitted = co_await credit.admit(turn);
  if (admitted.failed()) co_return admitted;
  endpoint.count_sent(size);
  if (kind == send_kind::stream && size > stream_room(endpoint, credit)) {
    committed parts(endpoint, send_in_parts(endpoint, pieces, turn));
    co_return co_await parts;
  }

  // UCX would put a short list into a whole segment, which costs the receiver more than it is charged.
  const bool copies =
      (pieces.size() != 1 && size <= short_message) || is_sent_from_a_copy(kind, endpoint, size);
  block joined;
  if (copies) {
    joined = block(size);
    if (const status copied = gather(*endpoint.context, pieces, joined.data()); copied.failed())
      co_return copied;
  }
  turn = {};  // The next sender is only queued, so this send still starts first.
  const bool as_given = pieces.size() == 1 && !copies;
  auto call = send_call(kind, endpoint, to, size, as_given ? pieces[0] : const_buffer(joined.bytes()),
                        as_given || copies ? nullptr : &list);
  co_return co_await status_of(call);
}

}  // namespace coucx::detail
