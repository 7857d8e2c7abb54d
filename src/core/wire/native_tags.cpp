#include "coucx/core/detail/wire/native_tags.hpp"

#include "core/wire/tag_fetch.hpp"
#include "coucx/core/detail/wire/peer_link.hpp"

namespace coucx::detail {

namespace {

/// Whether unread tags are copied out of UCX's buffers. A plain peer does not say which ones are synchronous.
bool copies_unread(const polled_worker& worker) noexcept {
  const peer_link* sender = worker.links().sole();
  return sender != nullptr && sender->speaks_coucx && sender->path().same_host;
}

}  // namespace

void native_tags::review() noexcept {
  const bool is_usable = worker_.state().ok() && includes(worker_.context->options.features, feature::tag);
  direct_sender_ = is_usable && worker_.tags.idle() && takes_receives() ? worker_.links().sole() : nullptr;
}

bool native_tags::takes_receives() const noexcept {
  return !worker_.gets_framed_tags() && !worker_.tags.has_waiters() && posted_ < most_posted;
}

void native_tags::collect() noexcept {
  ucp_tag_recv_info_t found;
  while (ucp_tag_message_h oldest = ucp_tag_probe_nb(worker_.native(), 0, 0, 0, &found)) {
    note_inbox_in_use();
    if (!worker_.or_fail([&] { take(oldest, found); })) return;
  }
}

void native_tags::take(ucp_tag_message_h oldest, ucp_tag_recv_info_t found) {
  peer_link* sender = worker_.links().sole();
  const auto queued = worker_.tags.prepare(found.sender_tag,
                                           {native_tag_id,
                                            {},
                                            oldest,
                                            found.length,
                                            true,
                                            true,
                                            nullptr,
                                            sender != nullptr ? sender->take_offer(found.length) : 0},
                                           sender);
  ucp_tag_probe_nb(worker_.native(), 0, 0, 1, &found);
  worker_.tags.add(*queued);
  const bool may_be_synchronous = std::exchange(synchronous_, std::nullopt) == queued->tag;
  if (queued->is_free() && !may_be_synchronous && copies_unread(worker_) &&
      sender->sends_eagerly(queued->size))
    tag_fetch::start(*queued, worker_, {});
}

void native_tags::salvage() noexcept {
  collect();
  worker_.tags.for_each_unread([this](queued_tag& each) {
    if (each.message->id != native_tag_id || each.message->now != inbound::stage::announced) return;
    if (each.message->is_with_sender() || !worker_.or_fail([&] { tag_fetch::start(each, worker_, {}); }))
      tag_inbox::drop(each);
  });
}

void native_tags::expect_synchronous(tag_t tag) noexcept {
  if (!copies_unread(worker_)) return;
  collect();
  synchronous_ = tag;
}

void native_tags::make_room() noexcept {
  if (copies_unread(worker_)) collect();
  buffers_left_ = worker_.descriptors.most;
}

}  // namespace coucx::detail
