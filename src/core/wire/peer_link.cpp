#include "coucx/core/detail/wire/peer_link.hpp"

namespace coucx::detail {

peer_link::peer_link(polled_worker& parent, bool coucx_peer)
    : sending_link(parent, coucx_peer),
      cap_(static_cast<std::int64_t>(context->options.receive_limit / (coucx_peer ? 1 : 2))) {
  // A quarter of the limit for each family, less the one message that may overshoot.
  if (speaks_coucx)
    windows_.fill(window((cap_ / 4) - message_cost(rendezvous_threshold - 1, max_user_header)));
}

void peer_link::receive(ref<inbound> message) {
  if (message->id == headless_am_id) {
    const bool announced = message->now == inbound::stage::announced;
    void* kept = message->take_descriptor();
    void* data = const_cast<std::byte*>(message->data);
    receive_reserved(
        {message->id, message->header(), data, message->size, kept != nullptr, announced, nullptr});
  } else if (message->id == tag_am_id) {
    const const_buffer header = message->header();
    tag_inbox* inbox = inbox_for_tag(header, message->size);
    if (inbox == nullptr) return;
    const auto queued =
        make_ref<queued_tag>(*inbox, tag_info{message->size, value_from<tag_t>(header)}, this);
    queued->message = std::move(message);
    inbox->add(*queued);
  } else if (message->id != control_am_id) {
    am_queue& into = queue(message->id);
    enqueue(into, std::move(message));
  } else if (message->now == inbound::stage::complete) {
    receive_control(message->header(), {message->data, message->size});
  }
}

// It also charges for the tag, or fails the connection.
tag_inbox* peer_link::inbox_for_tag(const_buffer header, std::size_t size) noexcept {
  if (!worker->gets_framed_tags() || header.size() != sizeof(tag_t)) {
    fail(errc::malformed);
    return nullptr;
  }
  charge(incoming(family::tag), message_cost(size, 0, peer_eager_below_));
  return worker->role == worker_role::network ? &tags : &worker->tags;
}

[[gnu::noinline]] ucs_status_t peer_link::receive_reserved(arrival message) {
  if (tag_inbox* inbox = message.id == tag_am_id ? inbox_for_tag(message.header, message.size) : nullptr)
    return inbox->receive(*this, message);
  if (const auto early = message.id == headless_am_id ? early_headers_.take(message.header) : std::nullopt) {
    message.id = early->frame.id;
    message.header = early->header.bytes();
    am_queue& into = queue(message.id);
    enqueue(into, inbound::make(worker->descriptors, message));
    return message.verdict_if_stored();
  }
  if (message.id == control_am_id && !message.rendezvous) {
    receive_control(message.header, {message.data, message.size});
  } else {
    fail(errc::malformed);
  }
  return message.verdict_if_dropped();
}

void peer_link::receive_control(const_buffer header, const_buffer payload) noexcept {
  const auto frame = parse_control(header, payload.size());
  if (!frame || !speaks_coucx) fail(frame ? errc::incompatible : errc::malformed);
  if (state_.failed()) return;
  const overloaded act{[&](const credit_frame& credit) { outgoing(credit.which).repay(credit.amount); },
                       [&](const shortage_frame&) { hurry_credit(); },
                       [&](const sync_frame& sync) { worker->native_tags.expect_synchronous(sync.tag); },
                       [&](const header_frame& early) {
                         or_fail([&] {
                           if (!early_headers_.add(early, payload)) fail(errc::overflow);
                         });
                       },
                       [&](const piece_frame& piece) {
                         // Another core wrote it, and each line would otherwise wait for the one before.
                         for (std::size_t at = 0; path().same_host && at < payload.size(); at += 64)
                           __builtin_prefetch(payload.data() + at);
                         if (!inflows.on_piece(piece, payload)) fail(errc::malformed);
                       },
                       [&](const offer_frame& offered) {
                         if (worker->one_peer())
                           worker->native_tags.collect();  // One of them may be due the offer before.
                         next_offer_ = offered.offer;
                       },
                       [&](const pull_frame& pulled) { offer::on_pull(*this, pulled); },
                       [&](const auto&) { on_control(*frame, payload); }};
  std::visit(act, *frame);
}

void peer_link::return_credit(family which, std::uint64_t credit) noexcept {
  if (state_.ok()) post_control(credit_frame{.which = which, .amount = credit});
}

void peer_link::hurry_credit() noexcept {
  for (const family each : {family::tag, family::stream, family::am}) {
    if (const auto credit = incoming(each).hurry(); credit != 0) return_credit(each, credit);
  }
  for (attachment& each : attachments) each.hurry_credit();
}

[[gnu::noinline]] am_queue& peer_link::add_queue(am_id id) {
  return queues_.add(id, *this, *worker, &worker->inbox.hub(id));
}

void peer_link::set_sink(am_id id, ref<am_sink> sink) {
  sinks_.resize(std::max<std::size_t>(sinks_.size(), id - first_channel_am_id + 1));
  sinks_[id - first_channel_am_id] = sink;
  if (am_queue* early = queues_.find(id)) {
    for (inbound& message : early->messages()) {
      [[maybe_unused]] const auto never = unopened_channels_.consumed(message.cost(peer_eager_below_));
      sink->on_message(inbound_queue::take(message));
    }
  }
}

void peer_link::drain_stream() noexcept {
  while (take_stream_piece()) {
  }
}

void peer_link::queue_stream_piece(const const_buffer& piece) noexcept {
  if (receivable()) or_fail([&] { stream.push(piece); });
}

void peer_link::run_out_of_memory() noexcept {
  fail(errc::no_resources);
  inbox_readable_ = false;  // What is unread may have a gap.
}

bool peer_link::has_unread() const noexcept {
  bool unread = (inbox_readable_ && !stream.empty()) || !unread_tags.empty();
  queues_.for_each([&](am_queue& queue) { unread = unread || !queue.messages().empty(); });
  return unread;
}

void peer_link::end_receivers() noexcept {
  if (!inbox_readable_) stream.clear();
  stream.serve();
  tags.fail_waiters(state_);
  for (queued_tag& each : unread_tags) {
    if (each.message->id == tag_am_id && each.message->now != inbound::stage::complete)
      tag_inbox::drop(each, state_);
  }
  queues_.for_each([this](am_queue& queue) { queue.end(state_); });
}

void peer_link::discard_inbox() noexcept {
  inbox_readable_ = false;
  worker->follow(*this);
  stream.clear();
  stream.serve();
  while (!unread_tags.empty()) tag_inbox::drop(unread_tags.front(), state_);
  queues_.for_each([](am_queue& queue) { queue.clear(); });
  for (attachment& each : attachments) each.on_teardown();
}

void peer_link::destroy_inbox() noexcept {
  discard_inbox();
  sinks_.clear();
  queues_.clear();
}

void peer_link::list_receivers(std::vector<std::string_view>& names) const {
  names.insert(names.end(), stream.waiters().size(), "stream_recv");
  tags.list_waits(names);
  queues_.list_waits(names);
}

}  // namespace coucx::detail
