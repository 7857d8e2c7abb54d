#include "coucx/core/detail/ops/send.hpp"

#include "coucx/core/detail/ops/outgoing_payload.hpp"
#include "coucx/core/detail/ucx/datatype.hpp"

namespace coucx::detail {
namespace {

// Credit is spent only when the call is made, since a cancellation can still come before it.
auto send_call(send_kind kind, peer_link& endpoint, const envelope& to, std::size_t size,
               const outgoing_payload& payload) {
  return ucp_call(
      &endpoint, name_of(kind), payload.whole(),
      [=, &endpoint, &to, &payload, sequence = std::uint32_t()](ucp_request_param_t& param) mutable {
        endpoint.outgoing(family_of(kind)).spend(cost_of(kind, endpoint, to, size));
        const const_buffer& bytes = payload.describe(param);
        if (header_fits(endpoint, to)) return submit(kind, endpoint, to, bytes, param);
        sequence = endpoint.post_header(static_cast<am_id>(to.tag_or_id), {to.header, to.header_size});
        return submit(kind, endpoint, {headless_am_id, bytes_of(sequence).data(), sizeof(sequence)}, bytes,
                      param);
      });
}

/// How much of `size` bytes of stream data may go in one call now.
std::size_t stream_room(peer_link& endpoint, std::size_t size) noexcept {
  const auto wanted = static_cast<std::int64_t>(std::min(size, endpoint.path().stream_part));
  return static_cast<std::size_t>(endpoint.outgoing(family::stream).afford_up_to(wanted));
}

// More stream data than there is room for goes in as many parts as it takes.
task<status> send_in_parts(peer_link& endpoint, std::span<const const_buffer> pieces,
                           semaphore::permit& turn) {
  flow& credit = endpoint.outgoing(family::stream);
  const envelope nowhere;
  for (const const_buffer& piece : pieces) {
    for (std::size_t sent = 0; sent < piece.size();) {
      status outcome = co_await credit.admit(turn, 1);
      if (outcome.failed()) co_return outcome;
      const const_buffer part = piece.slice(sent, stream_room(endpoint, piece.size() - sent));
      outgoing_payload payload;
      outcome = payload.prepare(endpoint, {&part, 1});
      if (outcome.failed()) co_return outcome;
      auto call = send_call(send_kind::stream, endpoint, nowhere, part.size(), payload);
      outcome = co_await status_of(call);
      if (outcome.failed()) co_return outcome;
      sent += part.size();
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

const_buffer copy_into_segment(const const_buffer& bytes, ucp_request_param_t& param) noexcept {
  if (!bytes.ordinary() || !cpu_may_touch(bytes)) return bytes;
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
  param.datatype = copied_buffer();
  return {&bytes, 1};
}

ucs_status_ptr_t submit_tag_frame(const peer_link& endpoint, const tag_t& tag, bool synchronous,
                                  const void* data, std::size_t count, ucp_request_param_t& param) noexcept {
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
  param.flags = endpoint.am_flags();
  if (synchronous) {
    param.flags |= UCP_AM_SEND_FLAG_RNDV;  // A rendezvous ends only once a receive has matched it.
    // With its older protocols, UCX crashes aborting an empty one that has a place in memory.
    static const const_buffer nothing;
    if (count == 0) {
      data = copy_into_segment(nothing, param).data();
      count = 1;
    }
  } else {
    param.flags |= eager_flag_for(count, sizeof(tag));
  }
  return ucp_am_send_nbx(endpoint.native(), tag_am_id, &tag, sizeof(tag), data, count, &param);
}

task<status> send_pieces(send_kind kind, peer_link& endpoint, const envelope& to,
                         std::span<const const_buffer> pieces) {
  if (endpoint.state().failed()) co_return endpoint.state();
  if (kind == send_kind::am && to.tag_or_id > max_am_id) co_return errc::invalid_argument;
  if (to.header_size > endpoint.max_am_header()) co_return errc::header_too_large;
  flow& credit = endpoint.outgoing(family_of(kind));
  const std::size_t size = total_size(pieces);
  if (kind == send_kind::stream && size == 0) co_return credit.state();

  semaphore::permit turn;
  const status admitted =
      co_await credit.admit(turn, kind == send_kind::stream ? 1 : cost_of(kind, endpoint, to, size));
  if (admitted.failed()) co_return admitted;
  if (kind == send_kind::stream && size > stream_room(endpoint, size)) {
    endpoint.count_sent(size);
    committed parts(endpoint, send_in_parts(endpoint, pieces, turn));
    co_return co_await parts;
  }

  outgoing_payload payload;
  const bool copies = is_sent_from_a_copy(kind, endpoint, size);
  if (const status prepared = payload.prepare(endpoint, pieces, to.header_size, copies); prepared.failed())
    co_return prepared;
  endpoint.count_sent(size);
  turn = {};  // The next sender is only queued, so this send still starts first.
  offer paced;
  if (kind != send_kind::stream) paced.precede_send(endpoint, pieces);
  auto call = send_call(kind, endpoint, to, size, payload);
  co_return co_await status_of(call);
}

}  // namespace coucx::detail
