#include "coucx/msg/detail/channel_receiver.hpp"

#include <cerrno>

#include "coucx/msg/detail/channel_sender.hpp"

namespace coucx::detail {
namespace {

// Every queued message has been parsed once already.
frame frame_of(const inbound& arrived) noexcept {
  frame header;
  copy_host(reinterpret_cast<std::byte*>(&header), arrived.header().data(), arrived.header().size());
  return header;
}

bool is_batch(const inbound& arrived) noexcept { return arrived.header().empty(); }

std::uint32_t sequence_of(const inbound& arrived) noexcept {
  if (!is_batch(arrived)) return frame_of(arrived).sequence;
  batch_sequence sequence = 0;
  std::memcpy(&sequence, arrived.data, sizeof(sequence));
  return sequence;
}

bool is_uncopied_loan(const inbound& arrived) noexcept {
  return arrived.size == 0 && frame_of(arrived).kind == frame::type::loan;
}

bool is_whole(const inbound& arrived) noexcept {
  return arrived.now == inbound::stage::complete && !is_uncopied_loan(arrived);
}

}  // namespace

channel_receiver::channel_receiver(peer_link& endpoint, am_id id, std::size_t max_message_size)
    : endpoint_(endpoint), id_(id), max_message_size_(std::min(max_message_size, std::size_t{1} << 60)) {
  const auto size = static_cast<std::int64_t>(
      std::min(endpoint.context->options.receive_limit / 16, std::size_t{64} << 20));
  window_ = window(size);
  reserve_ = 3 * size;
  // The window may be overshot by a batch and by one large message.
  cap_ = size + channel_cost(max_batched) + channel_cost(std::max(max_message_size_, max_batched));
}

void channel_receiver::open() noexcept {
  post_frame(endpoint_, id_,
             {.kind = frame::type::open, .first = window_.opening_grant(), .second = max_message_size_});
}

void channel_receiver::receive(message_waiter& receiver) noexcept {
  waiters_.push_back(receiver);
  serve();
  if (receiver.pending()) endpoint_.touch();
}

void channel_receiver::serve() noexcept {
  while (!waiters_.empty()) {
    message_waiter& receiver = waiters_.front();
    if (take_batched(receiver.received) || advance(receiver.received)) {
      receiver.finish();
    } else if (ended_.failed()) {
      if (receiver.pending()) receiver.finish(ended_);
    } else {
      if (ordered_.empty() && std::exchange(asked_, false))
        post_frame(endpoint_, id_, {.kind = frame::type::go});
      return;
    }
  }
}

bool channel_receiver::take_batched(message& into) noexcept {
  const std::byte* data = nullptr;
  std::size_t size = 0;
  if (!next_batched(data, size)) return false;
  into = batched(data, size);
  return true;
}

[[gnu::always_inline]] inline void channel_receiver::return_credit_for(const inbound& taken) noexcept {
  if (const std::uint64_t credit = window_.consumed(channel_cost(taken.size)); credit != 0) [[unlikely]]
    post_frame(endpoint_, id_, {.kind = frame::type::credit, .first = credit});
}

[[gnu::always_inline]] inline void channel_receiver::begin_reading(ref<inbound> batch) noexcept {
  reader_ = batch_reader({batch->data, batch->size});
  current_ = std::move(batch);
  return_credit_for(*current_);
}

[[gnu::noinline]] bool channel_receiver::load_queued_batch() noexcept {
  if (ordered_.empty() || !is_batch(ordered_.front()) || ended_.failed()) return false;
  begin_reading(inbound_queue::take(ordered_.front()));
  return true;
}

// Moves on to the next frame, and takes its first message.
bool channel_receiver::advance(message& into) noexcept {
  if (!reader_.at_end()) return reject(errc::malformed);
  if (ended_.failed()) return false;
  if (ordered_.empty()) ended_ = ends_with_;
  if (ordered_.empty() || !is_whole(ordered_.front())) return false;
  if (load_batch()) return take_batched(into) || reject(errc::malformed);

  current_ = inbound_queue::take(ordered_.front());
  if (const frame header = frame_of(*current_); header.kind == frame::type::end) {
    ended_ = header.first != 0 ? errc::peer_lost : errc::closed;
    return false;
  }
  return_credit_for(*current_);
  if (ended_.failed()) return false;  // Sending it has failed the connection.
  const const_buffer bytes(current_->data, current_->size);
  endpoint_.count_received(bytes.size());
  into = message(bytes.data(), bytes.size(), std::move(current_));
  return true;
}

bool channel_receiver::reject(status why) noexcept {
  endpoint_.fail(why);
  reader_ = {};
  if (ended_.ok()) ended_ = why;
  return false;
}

[[gnu::always_inline]] inline bool channel_receiver::admit(std::size_t size) noexcept {
  return ended_.ok() && (window_.arrived(channel_cost(size), cap_) || reject(errc::overflow));
}

void channel_receiver::on_batch(ref<inbound> arrived) noexcept {
  if (!admit(arrived->size)) [[unlikely]] {
    discard(std::move(arrived));
  } else if (sequence_of(*arrived) != next_sequence_ || !idle() || !early_.empty()) {
    queue_in_order(std::move(arrived));
  } else {
    ++next_sequence_;
    begin_reading(std::move(arrived));
    if (!waiters_.empty()) serve();
  }
}

void channel_receiver::on_sequenced(const frame& header, ref<inbound> arrived) noexcept {
  const std::size_t size = header.kind == frame::type::loan ? header.first : arrived->size;
  if (size > max_message_size_) reject(errc::message_too_large);
  if (header.kind == frame::type::single && !endpoint_.path().same_host && ended_.ok()) widen();
  admit(size) ? queue_in_order(std::move(arrived)) : discard(std::move(arrived));
}

// Over TCP an announcement queues behind earlier payloads, so transfers overlap only if the window exceeds
// the sockets' buffers.
void channel_receiver::widen() noexcept {
  if (reserve_ == 0) return;
  cap_ += reserve_;
  post_frame(endpoint_, id_,
             {.kind = frame::type::credit, .first = static_cast<std::uint64_t>(std::exchange(reserve_, 0))});
}

void channel_receiver::queue_in_order(ref<inbound> arrived) noexcept {
  if (!is_whole(*arrived) || !early_.empty()) endpoint_.loop->post(*this);
  if (sequence_of(*arrived) != next_sequence_) [[unlikely]] {
    early_.push(std::move(arrived));
    return;
  }
  ordered_.push(std::move(arrived));
  ++next_sequence_;
  for (auto each = early_.begin(); each != early_.end();) {
    if (sequence_of(*each) != next_sequence_) {
      ++each;
      continue;
    }
    ordered_.push_back(*each);
    ++next_sequence_;
    each = early_.begin();
  }
  serve();
}

void channel_receiver::discard(ref<inbound> arrived) noexcept {
  discarded_.push(std::move(arrived));
  endpoint_.loop->post(*this);
}

void channel_receiver::on_frame(const frame& header) noexcept {
  if (ended_.failed()) return;
  if (header.kind == frame::type::ask) {
    asked_ = true;
    serve();
  } else if (!lease_) {
    lease_ = shared_segment::attach(header.segment, false);
    if (lease_) post_frame(endpoint_, id_, {.kind = frame::type::accept});
  }
}

void channel_receiver::run() {
  discarded_.clear();
  if (ended_.failed() || endpoint_.state().failed()) return;
  bool copied = false;
  for (inbound& arrived : ordered_) {
    if (arrived.now == inbound::stage::announced) arrived.fetch(endpoint_, *this);
    if (arrived.now == inbound::stage::gone) reject(arrived.failure);
    if (ended_.failed()) break;
    if (!is_uncopied_loan(arrived)) continue;
    if (copied) {
      // One at a time: a reader that keeps up then reuses one block, which stays in the cache.
      endpoint_.loop->defer(*this);
      break;
    }
    copy_loan(arrived);
    copied = true;
  }
  serve();
}

const shared_segment* channel_receiver::map(const segment_name& name) {
  if (const auto found = mappings_.find(name.key); found != mappings_.end()) return &found->second;
  std::erase_if(mappings_, [](const auto& each) { return !each.second.live(); });
  constexpr std::size_t max_mappings = 512;
  if (mappings_.size() >= max_mappings) mappings_.erase(mappings_.begin());
  auto mapping = shared_segment::attach(name, false);
  return mapping ? &mappings_.emplace(name.key, std::move(mapping)).first->second : nullptr;
}

void channel_receiver::copy_loan(inbound& arrived) noexcept {
  const frame header = frame_of(arrived);
  try {
    errno = 0;
    const shared_segment* source = lease_ ? map(header.segment) : nullptr;
    if (source == nullptr || source->name().size != header.segment.size) {
      // The usual reason is that the sender has died, and taken its descriptors with it.
      reject(errno == EMFILE || errno == ENFILE || errno == ENOMEM ? errc::no_resources : errc::peer_lost);
      return;
    }
    block copy(header.first);
    std::memcpy(copy.data(), source->data() + header.second, header.first);
    std::atomic_thread_fence(std::memory_order_acquire);
    if (!lease_.live()) {
      reject(errc::peer_lost);
      return;
    }
    arrived.assign(std::move(copy), header.first);
    post_frame(endpoint_, id_, {.kind = frame::type::repaid});
  } catch (const std::bad_alloc&) {
    reject(errc::no_resources);
  }
}

void channel_receiver::end_after_unread(status why) noexcept {
  bool gap = false;
  for (inbound& arrived : ordered_) {
    gap = gap || !is_whole(arrived);
    if (gap) inbound_queue::take(arrived)->disown();
  }
  if (ends_with_.ok()) ends_with_ = gap || !early_.empty() ? errc::peer_lost : why;
  serve();
}

void channel_receiver::end_now(status why) noexcept {
  reader_ = {};
  if (ended_.ok()) ended_ = why;
  serve();
}

void channel_receiver::drop_unread() noexcept {
  current_ = {};
  ordered_.clear();
  early_.clear();
  discarded_.clear();
  mappings_.clear();
}

}  // namespace coucx::detail
