#include "coucx/core/detail/wire/tag_inbox.hpp"

#include "coucx/core/detail/wire/peer_link.hpp"

namespace coucx::detail {

tag_inbox::unread* tag_inbox::oldest_unread(tag_t tag, tag_t mask) noexcept {
  if (mask == all_tag_bits) return unread_by_tag_.find(tag);
  for (unread& each : unread_) {
    if (((each.tag ^ tag) & mask) == 0) return &each;
  }
  return nullptr;
}

posted_receive* tag_inbox::oldest_receiver(tag_t tag) noexcept {
  posted_receive* exact = exact_receivers_.find(tag);
  for (posted_receive& each : masked_receivers_) {
    if (exact != nullptr && exact->order < each.order) break;
    if (((each.tag ^ tag) & each.mask) == 0) return &each;
  }
  return exact;
}

bool tag_inbox::match(posted_receive& receiver, tag_info found, bool announced) noexcept {
  receiver.unpost();
  owner_.tag_taken(found.size);
  if (announced && owner_.state().failed()) {
    receiver.go_without(owner_.state());
  } else if (found.size > receiver.capacity) {
    receiver.go_without(errc::truncated);
  } else if (found.size == 0) {
    receiver.take_payload(found, nullptr);
  } else {
    return true;
  }
  return false;
}

ucs_status_t tag_inbox::receive(const arrival& message) {
  const tag_info found{message.size, value_from<tag_t>(message.header)};
  if (posted_receive* receiver = oldest_receiver(found.tag)) {
    if (!match(*receiver, found, message.rendezvous)) return UCS_OK;
    if (message.rendezvous) {
      receiver->fetch_payload(found, message.data);
      return UCS_INPROGRESS;
    }
    receiver->take_payload(found, static_cast<const std::byte*>(message.data));
    return UCS_OK;
  }
  auto kept = std::make_unique<unread>();
  kept->tag = found.tag;
  kept->message = inbound::make(owner_.worker->native(), message);
  unread_by_tag_.add(*kept);
  unread_.push_back(*kept.release());
  arrived.notify_all();
  return message.verdict_if_stored();
}

void tag_inbox::post(posted_receive& receiver) noexcept {
  const std::unique_ptr<unread> waiting(oldest_unread(receiver.tag, receiver.mask));
  if (!waiting) {
    receiver.order = posted_++;
    receivers_.push_back(receiver);
    receiver.mask == all_tag_bits ? exact_receivers_.add(receiver) : masked_receivers_.push_back(receiver);
    owner_.touch();
    return;
  }
  inbound& message = *waiting->message;
  const tag_info found{message.size, waiting->tag};
  const bool announced = message.now == inbound::stage::announced;
  if (announced) owner_.touch();  // The sender is about to get an answer, even if the payload is not wanted.
  if (!match(receiver, found, announced)) return;
  announced ? receiver.fetch_payload(found, message.take_descriptor())
            : receiver.take_payload(found, message.data);
}

std::optional<tag_info> tag_inbox::find(tag_t tag, tag_t mask) noexcept {
  const unread* found = oldest_unread(tag, mask);
  return found != nullptr ? std::optional(tag_info{found->message->size, found->tag}) : std::nullopt;
}

void tag_inbox::fail_waiters(status why) noexcept {
  for (posted_receive& each : receivers_) {
    each.unpost();
    each.go_without(why);
  }
  arrived.notify_all();
}

void tag_inbox::clear() noexcept {
  while (!unread_.empty()) delete &unread_.pop_front();
}

void tag_inbox::list_waits(std::vector<std::string_view>& names) const {
  names.insert(names.end(), receivers_.size(), "tag_recv");
  arrived.list_names(names);
}

}  // namespace coucx::detail
