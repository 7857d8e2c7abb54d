#include "coucx/core/detail/wire/am_queue.hpp"

namespace coucx::detail {

void am_queue::receive(am_waiter& receiver) noexcept {
  waiters_.push_back(receiver);
  if (&hub_ != this) offer();
  for (am_queue& queue : filled_) {
    queue.offer();
    if (receiver.pending()) continue;
    if (queue.list_hook<am_queue>::linked())
      filled_.push_back(queue);  // The other origins go first next time.
    break;
  }
  if (receiver.pending()) worker_.touch();
}

void am_queue::offer() noexcept {
  while (!messages_.empty()) {
    auto& waiters = waiters_.empty() ? hub_.waiters_ : waiters_;
    if (waiters.empty()) break;
    am_waiter& receiver = waiters.front();
    inbound& message = messages_.front();
    const bool announced = message.now == inbound::stage::announced;
    if (message.now == inbound::stage::complete || (announced && !receiver.wants_payload)) {
      hand_over(receiver);
    } else if (message.now == inbound::stage::gone) {
      receiver.finish(message.failure);
      origin_.am_taken(*inbound_queue::take(message));
    } else if (announced && message.size > origin_.context->options.max_message_size) {
      receiver.finish(errc::message_too_large);
    } else {
      origin_.loop->post(*this);
      break;
    }
  }
  if (messages_.empty()) {
    list_hook<am_queue>::unlink();
  } else if (!list_hook<am_queue>::linked()) {
    hub_.filled_.push_back(*this);
  }
}

void am_queue::hand_over(am_waiter& receiver) noexcept {
  receiver.message = take(origin_);
  receiver.origin = ref(&origin_);
  receiver.finish();
}

// Fetches one payload for each waiter. A fetch belongs to the message and goes on if the waiter leaves,
// which is what makes cancelling harmless.
void am_queue::run() {
  if (messages_.empty()) return;
  if (messages_.front().now != inbound::stage::fetching) offer();
  list_hook<job>::unlink();
  if (origin_.state().failed()) return;
  const auto& waiters = waiters_.empty() ? hub_.waiters_ : waiters_;
  auto waiter = waiters.begin();
  for (inbound& message : messages_) {
    if (waiter == waiters.end() || !(*waiter).wants_payload) break;
    ++waiter;
    if (message.now != inbound::stage::announced) continue;
    if (message.size > origin_.context->options.max_message_size) break;
    message.fetch(origin_, *this);
  }
}

void am_queue::end(status why) noexcept {
  bool gap = false;
  for (inbound& message : messages_) {
    gap = gap || message.now != inbound::stage::complete;
    if (gap) inbound_queue::take(message)->disown();
  }
  if (!origin_.inbox_readable()) fail_waiters(why);
  offer();
  fail_waiters(why);
}

void am_queue::fail_waiters(status why) noexcept {
  while (!waiters_.empty()) waiters_.front().finish(why);
}

void am_queue::clear() noexcept {
  messages_.clear();
  list_hook<am_queue>::unlink();
}

am_queue& am_inbox::add(am_id id, am_origin& origin, am_origin& worker, am_queue* hub) {
  if (id >= queues_.size()) queues_.resize(id + 1);
  return *(queues_[id] = std::make_unique<am_queue>(origin, worker, hub));
}

void am_inbox::list_waits(std::vector<std::string_view>& names) const {
  for_each([&](const am_queue& queue) { names.insert(names.end(), queue.waiters().size(), "am_recv"); });
}

}  // namespace coucx::detail
