#include "coucx/core/detail/wire/worker_inbox.hpp"

#include "coucx/core/detail/wire/peer_link.hpp"

namespace coucx::detail {

ucs_status_t worker_inbox::receive(kept_descriptors& home, const arrival& message) {
  const auto cost = message_cost(message.size, message.header.size());
  if (static_cast<std::size_t>(unread_ + cost) > worker_.context->options.receive_limit) {
    note_loss(errc::overflow);
    return message.verdict_if_dropped();
  }
  am_queue& queue = hub(message.id);
  auto kept = inbound::make(home, message);
  unread_ += cost;
  queue.push(std::move(kept));
  return message.verdict_if_stored();
}

void worker_inbox::hand_over(peer_link& link, bool everything) {
  queues.for_each([&](am_queue& queue) {
    for (inbound& message : queue.messages()) {
      if ((!everything && message.reply_to != link.native()) || message.now == inbound::stage::fetching)
        continue;
      note_taken(message);
      link.receive(inbound_queue::take(message));
    }
  });
}

}  // namespace coucx::detail
