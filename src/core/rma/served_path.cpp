#include "core/rma/served_path.hpp"

#include "coucx/core/detail/ops/outgoing_payload.hpp"
#include "coucx/core/detail/ops/request.hpp"

namespace coucx::detail {
namespace {

/// An access to the region with `key`.
struct served_access {
  [[nodiscard]] control_frame frame(std::uint32_t call) const noexcept {
    const auto size = static_cast<std::uint16_t>(what.size);
    switch (what.kind) {
      case access_request::type::put:
        return put_frame{.call = call, .key = key, .offset = what.offset};
      case access_request::type::get:
        return get_frame{.size = size, .call = call, .key = key, .offset = what.offset};
      case access_request::type::atomic:
        return atomic_frame{.operation = what.operation,
                            .width = size,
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

  /// What the peer must queue for its answer, if we do not read it.
  [[nodiscard]] std::int64_t cost() const noexcept {
    return message_cost(what.kind == access_request::type::get ? what.size : 0);
  }

  access_request what;
  std::uint64_t key = 0;
};

struct awaited_call final : served_call {
  explicit awaited_call(const mutable_buffer& room) noexcept : served_call(room) {}
  void end(status answer) noexcept override { answered.notify_all(outcome = answer); }

  wait_list answered;
  status outcome;
};

task<status> send_and_await(peer_link& link, served_calls& calls, served_access asked,
                            const const_buffer& bytes, awaited_call& call) {
  calls.add(call);
  link.outgoing(family::rma).spend(asked.cost());
  const control_frame frame = asked.frame(call.id);
  auto send = ucp_call(&link, "put", bytes, [&](ucp_request_param_t& param) {
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    param.flags = link.am_flags() | UCP_AM_SEND_FLAG_EAGER;
    const const_buffer header = header_of(frame);
    return ucp_am_send_nbx(link.native(), control_am_id, header.data(), header.size(), bytes.data(),
                           bytes.size(), &param);
  });
  const status sent = co_await status_of(send);
  link.touch();
  if (sent.failed()) link.fail(sent);
  if (call.linked()) co_await status_of(call.answered.wait("remote access"));
  link.changed.notify_all();
  co_return call.outcome;
}

task<status> ask(peer_link& link, served_calls& calls, served_access asked, const_buffer data,
                 mutable_buffer into, std::uint64_t* old_value) {
  const auto pin = region::pin_of(data.registration() != nullptr ? data.registration() : into.registration());
  outgoing_payload payload;
  if (flow& credit = link.outgoing(family::rma); !credit.open(asked.cost())) {
    semaphore::permit turn;  // The next in line is only queued, so this access still starts first.
    const status admitted = co_await credit.admit(turn, asked.cost());
    if (admitted.failed()) co_return admitted;
  }
  if (const status prepared = payload.prepare(link, {&data, 1}); prepared.failed()) co_return prepared;
  awaited_call call(into);
  committed conversation(link, send_and_await(link, calls, asked, payload.whole(), call));
  const status outcome = co_await conversation;
  if (old_value != nullptr) *old_value = call.old_value;
  co_return outcome;
}

}  // namespace

bool try_post_served(remote_region& target, const access_request& what, const_buffer from,
                     served_call& call) {
  peer_link& link = *target.link;
  const served_access asked{what, target.key};
  if (from.size() > short_message || !cpu_may_touch(from) || !link.outgoing(family::rma).open(asked.cost()))
    return false;
  block copy = from.size() != 0 ? block(from) : block();
  target.calls->add(call);
  link.outgoing(family::rma).spend(asked.cost());
  link.post_control(asked.frame(call.id), std::move(copy));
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
