#include "coucx/core/detail/wire/tag_inbox.hpp"

#include "core/wire/tag_fetch.hpp"
#include "coucx/core/detail/wire/peer_link.hpp"

namespace coucx::detail {

namespace {

bool is_native(const queued_tag& queued) noexcept { return queued.message->id == native_tag_id; }

/// Takes it out of its inbox's list, if it is there, and gives a reference.
ref<queued_tag> unlist(queued_tag& queued) noexcept {
  if (!queued.list_hook<>::linked()) return ref(&queued);
  queued.list_hook<>::unlink();
  queued.list_hook<queued_tag>::unlink();
  return ref<queued_tag>::adopt(&queued);
}

/// Cancelling it loses nothing, since the next receive can pull the payload again.
class tag_pull final : public pull, public recycled {
 public:
  explicit tag_pull(queued_tag& message) noexcept : message_(message) {}

 private:
  void on_end(status outcome) noexcept override { message_.inbox.on_fetched(message_, outcome); }

  queued_tag& message_;
};

void end_with(posted_receive& receiver, status outcome) noexcept {
  receiver.unpost();
  receiver.end(outcome);
}

void claim(posted_receive& receiver, queued_tag& message) noexcept {
  if (std::exchange(message.is_claimed, true)) return;
  receiver.claimed.reset(unlist(message).release());
}

}  // namespace

void return_to_inbox::operator()(queued_tag* claimed) const noexcept {
  claimed->inbox.put_back(ref<queued_tag>::adopt(claimed));
}

void posted_receive::give_up() noexcept {
  if (claimed && claimed->fetch != nullptr && claimed->fetch->fills_receiver()) {
    claimed->fetch->start_grace();
    return;
  }
  unpost();
  claimed.reset();
  end(errc::cancelled);
}

// UCX must not start a rendezvous that it will never finish: it could not destroy the worker afterwards.
status tag_inbox::why_stranded(const queued_tag& queued) const noexcept {
  if (queued.message->now != inbound::stage::announced) return {};
  if (!is_native(queued)) return queued.sender->state();
  return !worker_.polled() && queued.message->is_with_sender() ? worker_.state() : status();
}

queued_tag* tag_inbox::oldest_unread(tag_t tag, tag_t mask) noexcept {
  const auto search = [&]() -> queued_tag* {
    if (mask == all_tag_bits) return unread_by_tag_.find(tag);
    for (queued_tag& each : unread_) {
      if (((each.tag ^ tag) & mask) == 0) return &each;
    }
    return nullptr;
  };
  queued_tag* found = search();
  for (; found != nullptr && why_stranded(*found).failed(); found = search()) drop(*found);
  return found;
}

posted_receive* tag_inbox::oldest_receiver(tag_t tag) noexcept {
  posted_receive* exact = exact_receivers_.find(tag);
  for (posted_receive& each : masked_receivers_) {
    if (exact != nullptr && exact->order < each.order) break;
    if (((each.tag ^ tag) & each.mask) == 0) return &each;
  }
  return exact;
}

ucs_status_t tag_inbox::receive(peer_link& sender, const arrival& message) {
  const auto tag = value_from<tag_t>(message.header);
  posted_receive* receiver = message.rendezvous ? nullptr : oldest_receiver(tag);
  if (receiver != nullptr && receiver->wish == posted_receive::purpose::receive &&
      message.size <= receiver->capacity) {
    receiver->found = {message.size, tag};
    sender.tag_taken(message.size);
    end_with(*receiver, scatter(*worker_.context, {message.data, message.size}, receiver->pieces));
    return UCS_OK;
  }
  const auto queued = prepare(tag, message, &sender);
  const ref<inbound> kept = queued->message;
  add(*queued);
  // The handler must not release a descriptor. It leaves that to UCX instead.
  return !queued->message && kept->take_descriptor() != nullptr ? UCS_OK : message.verdict_if_stored();
}

ref<queued_tag> tag_inbox::prepare(tag_t tag, const arrival& message, peer_link* sender) {
  auto made = make_ref<queued_tag>(*this, tag_info{message.size, tag}, sender);
  made->message = inbound::make(worker_.descriptors, message);
  return made;
}

void tag_inbox::add(queued_tag& arrived) noexcept {
  arrived.order = next_order_++;
  if (arrived.sender != nullptr) arrived.sender->unread_tags.push_back(arrived);
  if (!offer(arrived)) return;
  arrived.add_ref();
  unread_by_tag_.add(arrived);
  unread_.push_back(arrived);
}

bool tag_inbox::offer(queued_tag& message) noexcept {
  if (message.is_free() && why_stranded(message).failed()) drop(message);
  while (message.is_free()) {
    posted_receive* receiver = oldest_receiver(message.tag);
    if (receiver == nullptr) return true;
    std::ignore = serve(*receiver, message);
  }
  return false;
}

void tag_inbox::put_back(ref<queued_tag> claimed) noexcept {
  if (worker_.context->origin.inherited()) return;
  claimed->is_claimed = false;
  claimed->receiver = nullptr;
  claimed->pulling.reset();
  if (claimed->fetch != nullptr) claimed->fetch->relocate();
  if (!offer(*claimed)) return;
  const auto is_earlier = [&](const queued_tag& each) { return each.order < claimed->order; };
  unread_by_tag_.insert(*claimed, is_earlier);
  unread_.insert(*ref(claimed).release(), is_earlier);
  worker_.native_tags.note_inbox_in_use();
}

bool tag_inbox::try_serve(posted_receive& receiver) noexcept {
  while (queued_tag* waiting = oldest_unread(receiver.tag, receiver.mask)) {
    if (serve(receiver, *waiting)) return true;
  }
  return false;
}

void tag_inbox::enlist(posted_receive& receiver) noexcept {
  receiver.order = next_order_++;
  receivers_.push_back(receiver);
  receiver.mask == all_tag_bits ? exact_receivers_.add(receiver) : masked_receivers_.push_back(receiver);
  worker_.touch();
}

bool tag_inbox::serve(posted_receive& receiver, queued_tag& message) noexcept {
  using enum posted_receive::purpose;
  receiver.found = message.info();
  if (receiver.wish == receive) return deliver(receiver, message);
  const bool is_too_large = receiver.wish == claim && message.size > receiver.capacity;
  if (receiver.wish == claim && !is_too_large) detail::claim(receiver, message);
  end_with(receiver, is_too_large ? errc::message_too_large : status());
  return true;
}

void tag_inbox::serve_claim(posted_receive& receiver) noexcept {
  const ref message(receiver.claimed.get());
  receiver.found = message->info();
  if (const status why = message->message ? why_stranded(*message) : status(); why.failed())
    drop(*message, why);
  if (!message->message || !deliver(receiver, *message)) receiver.end(message->failure);
}

bool tag_inbox::deliver(posted_receive& receiver, queued_tag& message) noexcept {
  const ref kept(&message);
  const inbound& arrived = *message.message;
  if (arrived.now == inbound::stage::announced) worker_.touch();  // The sender is about to get an answer.
  if (message.sender != nullptr && !std::exchange(message.has_been_repaid, true))
    message.sender->tag_taken(message.size);
  status outcome;
  if (message.size > receiver.capacity) {
    outcome = errc::truncated;
  } else if (arrived.now == inbound::stage::complete) {
    outcome = scatter(*worker_.context, {arrived.data, arrived.size}, receiver.pieces);
  } else if (message.size != 0) {
    return fetch_for(receiver, message);
  }
  drop(message);
  end_with(receiver, outcome);
  return true;
}

// With one peer, UCX has faster ways for plain buffers. A card fills a single one without the sender's help.
bool tag_inbox::needs_tag_fetch(const posted_receive& receiver, const queued_tag& message) const noexcept {
  if (receiver.pieces.size() != 1 && worker_.needs_plain_room_for(message.sender)) return true;
  if (worker_.one_peer() || worker_.context->options.shared_fate) return false;
  const bool has_card = is_native(message) ? worker_.is_all_one_sided() : message.sender->path().one_sided;
  return (!has_card || receiver.pieces.size() != 1) && cpu_may_touch(receiver.pieces.front());
}

bool tag_inbox::fetch_for(posted_receive& receiver, queued_tag& message) noexcept {
  requester& from = is_native(message) ? static_cast<requester&>(worker_) : *message.sender;
  if (message.message->offer != 0 && message.fetch == nullptr && message.sender->state().ok() &&
      cpu_may_touch_all(receiver.pieces) &&
      message.sender->or_fail([&] { message.pulling = std::make_unique<tag_pull>(message); })) {
    await_fetch(receiver, message);
    message.pulling->start(*message.sender, message.message->offer, message.size, receiver.pieces);
    return true;
  }
  if (message.fetch == nullptr && !needs_tag_fetch(receiver, message)) {
    const ref<inbound> announced = message.message;
    drop(message);
    receiver.unpost();
    receiver.fetch_directly(*announced, from);
    return true;
  }
  if (message.fetch == nullptr && !from.or_fail([&] { tag_fetch::start(message, from, receiver.pieces); }))
    drop(message, errc::no_resources);
  if (message.fetch != nullptr) {
    await_fetch(receiver, message);
    return true;
  }
  // It has come at once, but into memory of its own.
  if (message.message && message.message->now == inbound::stage::complete) return deliver(receiver, message);
  // A receive that is meant for anyone passes over the message of a sender who had gone before it matched.
  if (message.failure == errc::peer_lost && worker_.role == worker_role::many_peers) return false;
  end_with(receiver, message.failure);
  return true;
}

void tag_inbox::await_fetch(posted_receive& receiver, queued_tag& message) noexcept {
  claim(receiver, message);
  message.receiver = &receiver;
  receiver.unpost();
  fetching_receivers_.push_back(receiver);
}

void tag_inbox::on_fetched(queued_tag& fetched, status outcome) noexcept {
  if (fetched.message->now != inbound::stage::complete) {
    drop(fetched, outcome);  // It has failed, or is in the receiver's buffers.
  } else if (fetched.receiver != nullptr) {
    std::ignore = deliver(*std::exchange(fetched.receiver, nullptr), fetched);
  }
}

void tag_inbox::drop(queued_tag& unwanted, status why) noexcept {
  const auto kept = unlist(unwanted);
  unwanted.list_hook<peer_link>::unlink();
  unwanted.failure = why;
  unwanted.pulling.reset();
  unwanted.message = {};
  if (unwanted.fetch != nullptr) unwanted.fetch->disown();
  if (unwanted.receiver != nullptr) end_with(*std::exchange(unwanted.receiver, nullptr), why);
}

std::optional<tag_info> tag_inbox::find(tag_t tag, tag_t mask) noexcept {
  const queued_tag* found = oldest_unread(tag, mask);
  return found != nullptr ? std::optional(found->info()) : std::nullopt;
}

void tag_inbox::fail_waiters(status why) noexcept {
  while (!receivers_.empty()) end_with(receivers_.front(), why);
  if (why != errc::cancelled) return;
  for (posted_receive& each : fetching_receivers_) each.give_up();
}

void tag_inbox::clear() noexcept {
  while (!unread_.empty()) drop(unread_.front());
}

void tag_inbox::list_waits(std::vector<std::string_view>& names) const {
  for (const posted_receive& each : receivers_)
    names.emplace_back(each.wish == posted_receive::purpose::probe ? "tag_probe" : "tag_recv");
  names.insert(names.end(), fetching_receivers_.size(), "tag_recv");
}

}  // namespace coucx::detail
