#include "coucx/core/detail/rma/served_calls.hpp"

namespace coucx::detail {

void served_calls::add(served_call& call) noexcept {
  last_id_ += last_id_ == UINT32_MAX ? 2 : 1;  // Zero asks for no answer.
  call.id = last_id_;
  calls_.push_back(call);
}

void served_calls::on_answer(sending_link& link, const answer_frame& answer, const_buffer payload) noexcept {
  link.outgoing(family::rma).repay(static_cast<std::uint64_t>(message_cost(answer.size)));
  for (served_call& call : calls_) {
    if (call.id != answer.call) continue;
    status outcome = status::from_value(answer.fault);
    if (payload.size() != 0) {
      if (extent{.size = call.into.size()}.check(answer.value, payload.size(), access::none).failed()) break;
      outcome =
          link.context->copy({call.into.data() + answer.value, payload.size(), call.into.type()}, payload);
    }
    if (outcome.failed()) call.fault = outcome;
    call.old_value = answer.value;
    if (--call.unanswered > 0) return;
    call.unlink();
    call.end(call.fault);
    return;
  }
  link.fail(errc::malformed);
}

}  // namespace coucx::detail
