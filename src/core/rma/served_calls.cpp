#include "coucx/core/detail/rma/served_calls.hpp"

namespace coucx::detail {

void served_calls::add(served_call& call) noexcept {
  call.id = ++last_id_;
  calls_.push_back(call);
}

void served_calls::watch_for_silence() noexcept {
  using namespace std::chrono_literals;
  if (armed()) return;
  is_silent_ = true;
  // A few times as long as a loop takes to wake up, and on a network to be heard.
  const clock::duration patience = link_.path().same_host ? 250us : 20ms;
  link_.or_fail([&] { link_.loop->add_timer(*this, clock::now() + patience); });
}

void served_calls::expire() noexcept {
  if (calls_.empty()) return;
  if (!is_silent_) {
    watch_for_silence();
    return;
  }
  peer_is_busy_ = true;
  for (served_call& each : calls_) each.rescue();
  link_.changed.notify_all();
  link_.outgoing(family::rma).poke();  // Those who wait for credit may now do without.
}

void served_calls::on_answer(const answer_frame& answer, const_buffer payload) noexcept {
  note_peer_is_serving();
  link_.outgoing(family::rma).repay(static_cast<std::uint64_t>(message_cost(answer.size)));
  // A call that was rescued has gone.
  for (served_call& call : calls_) {
    if (call.id != answer.call) continue;
    status outcome = status::from_value(answer.fault);
    if (outcome.ok() && payload.size() != call.into.size()) {
      link_.fail(errc::malformed);
      return;
    }
    if (outcome.ok()) outcome = link_.context->copy(call.into, payload);
    call.old_value = answer.value;
    call.unlink();
    call.end(outcome);
    return;
  }
}

}  // namespace coucx::detail
