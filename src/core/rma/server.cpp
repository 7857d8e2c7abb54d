#include "core/rma/server.hpp"

namespace coucx::detail {
namespace {

using access_type = access_request::type;

void answer(peer_link& link, answer_frame frame, status fault, block payload = {}) noexcept {
  if (fault.value() < 0) link.fail(fault);  // A device copy failed, and later pieces might not.
  if (frame.call == 0 || link.state().failed()) return;
  frame.fault = static_cast<std::uint8_t>(fault.value());
  link.post_control(frame, std::move(payload));
  if (link.transfers.unsent_control > link.cap()) link.fail(errc::overflow);
}

/// Calls `use` with the bytes that a piece of an access may touch, while their region stays live.
template <std::invocable<mutable_buffer> Use>
status with_piece(peer_link& link, const access_request& what, std::uint64_t key, std::uint64_t position,
                  std::uint64_t size, Use use) noexcept {
  return link.context->regions.with(key, [&](const extent& target) {
    mutable_buffer bytes;
    const status fault = locate(what, position, size, target, bytes);
    return fault.failed() ? fault : use(bytes);
  });
}

}  // namespace

status locate(const access_request& what, std::uint64_t position, std::uint64_t size, const extent& target,
              mutable_buffer& bytes) noexcept {
  status fault = what.check(target);
  if (fault.ok()) fault = extent{.size = what.size}.check(position, size, access::none);
  if (fault.ok() && what.kind == access_type::atomic && target.type != memory_type::host)
    fault = errc::invalid_argument;
  if (fault.ok())
    bytes = {reinterpret_cast<void*>(target.address + what.offset + position), size, target.type};
  return fault;
}

void serve(peer_link& link, const put_frame& put, const_buffer piece) noexcept {
  const access_request what{.kind = access_type::put, .offset = put.span.offset, .size = put.span.length};
  const status fault = with_piece(link, what, put.span.key, put.span.position, piece.size(),
                                  [&](mutable_buffer bytes) { return link.context->copy(bytes, piece); });
  answer(link, {.call = put.call}, fault);
}

void serve(peer_link& link, const get_frame& get) noexcept {
  const access_request what{.kind = access_type::get, .offset = get.span.offset, .size = get.span.length};
  block copy;  // The region may be released before UCX has sent the answer.
  const status fault =
      with_piece(link, what, get.span.key, get.span.position, get.size, [&](mutable_buffer bytes) {
        if (!link.or_fail([&] { copy = block(bytes.size()); })) return link.state();
        return link.context->copy(copy.bytes(), bytes);
      });
  answer(link, {.size = get.size, .call = get.call, .value = get.span.position}, fault, std::move(copy));
}

void serve(peer_link& link, const atomic_frame& atomic) noexcept {
  const access_request what{access_type::atomic, atomic.operation, atomic.offset,
                            atomic.width,        atomic.operand,   atomic.comparand};
  std::uint64_t old_value = 0;
  const status fault = with_piece(link, what, atomic.key, 0, atomic.width, [&](mutable_buffer bytes) {
    old_value = apply_atomic(bytes.data(), what);
    return status();
  });
  answer(link, {.call = atomic.call, .value = old_value}, fault);
}

void serve(peer_link& link, const ping_frame& ping) noexcept { answer(link, {.call = ping.call}, {}); }

}  // namespace coucx::detail
