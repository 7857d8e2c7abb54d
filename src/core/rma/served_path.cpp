#include "core/rma/served_path.hpp"

#include "coucx/core/detail/ops/outgoing_payload.hpp"
#include "coucx/core/detail/ops/request.hpp"

namespace coucx::detail {
namespace {

/// An access to the region with `key`.
struct served_access {
  /// The frame for the `count` bytes at `position`. A `call` of zero asks for no answer.
  [[nodiscard]] control_frame frame(std::uint32_t call, std::size_t position,
                                    std::size_t count) const noexcept {
    const access_span span{key, what.offset, what.size, position};
    switch (what.kind) {
      case access_request::type::put:
        return put_frame{.call = call, .span = span};
      case access_request::type::get:
        return get_frame{.size = static_cast<std::uint16_t>(count), .call = call, .span = span};
      case access_request::type::atomic:
        return atomic_frame{.operation = what.operation,
                            .width = static_cast<std::uint16_t>(what.size),
                            .call = call,
                            .key = key,
                            .offset = what.offset,
                            .operand = what.operand,
                            .comparand = what.comparand};
      case access_request::type::ping:
        break;
    }
    return ping_frame{.call = call};
  }

  /// What the peer must queue for a piece of `count` bytes, if we do not read it.
  [[nodiscard]] std::int64_t answer_cost(std::size_t count) const noexcept {
    return message_cost(what.kind == access_request::type::get ? count : 0);
  }

  void expect_answer(peer_link& link, served_call& call, std::size_t count) const noexcept {
    link.outgoing(family::rma).spend(answer_cost(count));
    ++call.unanswered;
  }

  access_request what;
  std::uint64_t key = 0;
};

/// A call that a coroutine makes. One more answer counts as outstanding until the last piece has been sent.
struct long_call final : served_call {
  explicit long_call(const mutable_buffer& room) noexcept : served_call(room) { unanswered = 1; }
  void end(status answer) noexcept override { answered.notify_all(fault = answer); }
  wait_list answered;
};

/// Sends an access in pieces of one segment and waits for the answers. The target then handles each
/// piece inside UCX's callback, and never has to keep a region alive for a requester that has stalled.
task<status> converse(peer_link& link, served_access asked, const_buffer data, long_call& call,
                      semaphore::permit& turn) {
  flow& credit = link.outgoing(family::rma);
  const bool is_put = asked.what.kind == access_request::type::put;
  const std::size_t total = asked.what.size;

  status outcome;
  std::size_t position = 0;
  do {
    const std::size_t count = std::min(total - position, link.path().segment_payload);
    // A failure of one piece of a put is a failure of the last, so only that needs an answer.
    const bool answered = !is_put || position + count == total;
    if (answered && !credit.affords(asked.answer_cost(count)))
      outcome = co_await credit.admit(turn, asked.answer_cost(count));
    if (outcome.failed()) break;
    const const_buffer slice = is_put ? data.slice(position, count) : const_buffer();
    outgoing_payload payload;
    outcome = payload.prepare(link, {&slice, 1});
    if (outcome.failed()) break;
    if (answered) asked.expect_answer(link, call, count);
    const control_frame frame = asked.frame(answered ? call.id : 0, position, count);
    const const_buffer& piece = payload.whole();
    auto send = ucp_call(&link, "put", piece, [&](ucp_request_param_t& param) {
      param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
      param.flags = link.am_flags() | UCP_AM_SEND_FLAG_EAGER;
      const const_buffer header = header_of(frame);
      return ucp_am_send_nbx(link.native(), control_am_id, header.data(), header.size(), piece.data(),
                             piece.size(), &param);
    });
    outcome = co_await status_of(send);
    position += count;
  } while (outcome.ok() && position < total);

  turn = {};
  link.touch();
  if (call.linked() && --call.unanswered > 0) {
    if (outcome.ok()) outcome = link.state();
    if (outcome.ok()) outcome = co_await status_of(call.answered.wait("remote access"));
    if (call.unanswered > 0) link.fail(outcome);
  }
  call.unlink();
  link.changed.notify_all();
  co_return outcome.ok() ? call.fault : outcome;
}

task<status> ask(peer_link& link, served_calls& calls, served_access asked, const_buffer data,
                 mutable_buffer into, std::uint64_t* old_value) {
  const auto pin = region::pin_of(data.registration() != nullptr ? data.registration() : into.registration());
  flow& credit = link.outgoing(family::rma);
  const std::int64_t cost =
      asked.answer_cost(std::min<std::size_t>(asked.what.size, link.path().segment_payload));
  semaphore::permit turn = credit.try_admit(cost);
  if (!turn) {
    const status admitted = co_await credit.admit(turn, cost);
    if (admitted.failed()) co_return admitted;
  }
  long_call call(into);
  calls.add(call);
  committed conversation(link, converse(link, asked, data, call, turn));
  const status outcome = co_await conversation;
  if (old_value != nullptr) *old_value = call.old_value;
  co_return outcome;
}

}  // namespace

bool try_post_served(remote_region& target, const access_request& what, const_buffer from,
                     served_call& call) {
  peer_link& link = *target.link;
  const served_access asked{what, target.key};
  if (from.size() > short_message || !cpu_may_touch(from) || call.into.size() > link.path().segment_payload ||
      !link.outgoing(family::rma).open(asked.answer_cost(what.size)))
    return false;
  block copy = from.size() != 0 ? block(from) : block();
  target.calls->add(call);
  asked.expect_answer(link, call, what.size);
  link.post_control(asked.frame(call.id, 0, what.size), std::move(copy));
  link.touch();
  return true;
}

task<status> access_served(remote_region& target, access_request what, const_buffer from, mutable_buffer into,
                           std::uint64_t& old_value) {
  return ask(*target.link, *target.calls, {what, target.key}, from, into, &old_value);
}

task<status> await_served(peer_link& link, served_calls& calls) {
  return ask(link, calls, {}, {}, {}, nullptr);
}

}  // namespace coucx::detail
