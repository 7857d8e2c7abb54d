#include "coucx/msg/detail/channel_receiver.hpp"

#include <cerrno>

#include "coucx/msg/detail/channel_sender.hpp"

namespace coucx::detail {
namespace {

/// The header of `arrived`, if it is a `Frame`. Every queued message has been checked once already.
template <class Frame>
std::optional<Frame> frame_of(const inbound& arrived) noexcept {
  const auto header = arrived.header();
  if (header.empty() || header.front() != std::byte{Frame().kind}) return std::nullopt;
  return value_from<Frame>(header);
}

bool is_batch(const inbound& arrived) noexcept { return arrived.header().empty(); }

std::uint32_t sequence_of(const inbound& arrived) noexcept {
  constexpr std::size_t place = offsetof(large_frame, sequence);
  static_assert(place == offsetof(loan_frame, sequence) && place == offsetof(end_frame, sequence));
  batch_sequence sequence = 0;
  std::memcpy(&sequence, is_batch(arrived) ? arrived.data : arrived.header().data() + place,
              sizeof(sequence));
  return sequence;
}

bool is_uncopied_loan(const inbound& arrived) noexcept {
  return arrived.size == 0 && frame_of<loan_frame>(arrived).has_value();
}

/// Keeps a message that is read in place mapped, and then returns it.
class borrowed final : public counted, public recycled {
 public:
  borrowed(peer_link& lender, channel_sender& way_back, std::uint32_t sequence, ref<mapping> memory) noexcept
      : lender_(&lender), memory_(std::move(memory)), way_back_(way_back), sequence_(sequence) {}
  ~borrowed() override {
    if (lender_->state().ok() && !lender_->context->origin.inherited()) way_back_.give_back(sequence_);
  }

 private:
  ref<peer_link> lender_;
  ref<mapping> memory_;
  channel_sender& way_back_;  // The link owns it.
  std::uint32_t sequence_;
};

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
  // What a sender has drawn to overshoot the window, it may spend in several batches.
  cap_ = (2 * size) + channel_cost(max_batched);
}

void channel_receiver::open() noexcept {
  post_frame(endpoint_, id_,
             open_frame{.credit = window_.opening_grant(), .max_message_size = max_message_size_});
}

void channel_receiver::hurry_credit() noexcept {
  if (const std::uint64_t credit = window_.hurry(); credit != 0)
    post_frame(endpoint_, id_, window_frame{.credit = credit});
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
        post_frame(endpoint_, id_, go_frame{.sequence = next_sequence_});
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
  if (const std::uint64_t credit = window_.consumed(channel_cost(taken.loan ? 0 : taken.size)); credit != 0)
      [[unlikely]]
    post_frame(endpoint_, id_, window_frame{.credit = credit});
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
  if (const auto end = frame_of<end_frame>(*current_)) {
    ended_ = end->sender_failed != 0 ? errc::peer_lost : errc::closed;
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

void channel_receiver::on_large(ref<inbound> arrived) noexcept {
  if (!endpoint_.path().same_host && ended_.ok()) widen();
  const std::size_t size = arrived->size;
  on_sequenced(size, std::move(arrived));
}

void channel_receiver::on_sequenced(std::size_t size, ref<inbound> arrived) noexcept {
  if (size > max_message_size_) reject(errc::message_too_large);
  admit(arrived->loan ? 0 : size) ? queue_in_order(std::move(arrived)) : discard(std::move(arrived));
}

void channel_receiver::on_loan(const loan_frame& loan, ref<inbound> arrived,
                               channel_sender& way_back) noexcept {
  if (loan.in_place != 0) {
    endpoint_.or_fail([&] {
      const ref<mapping> memory = map(loan.segment);
      if (!memory) return;
      arrived->loan = ref<counted>(new borrowed(endpoint_, way_back, loan.sequence, memory));
      arrived->data = memory->data() + loan.offset;
      arrived->size = loan.size;
    });
  }
  on_sequenced(loan.size, std::move(arrived));
}

// Over TCP an announcement queues behind earlier payloads, so transfers overlap only if the window exceeds
// the sockets' buffers.
void channel_receiver::widen() noexcept {
  if (reserve_ == 0) return;
  cap_ += reserve_;
  post_frame(endpoint_, id_,
             window_frame{.widens = 1, .credit = static_cast<std::uint64_t>(std::exchange(reserve_, 0))});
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

void channel_receiver::on_ask() noexcept {
  if (ended_.failed()) return;
  asked_ = true;
  serve();
}

void channel_receiver::on_lease(const segment_name& lease) noexcept {
  if (ended_.failed() || lease_) return;
  lease_ = shared_segment::attach(lease, false);
  post_frame(endpoint_, id_, mapped_frame{.is_mapped = static_cast<std::uint8_t>(lease_ ? 1 : 0)});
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
    if (is_uncopied_loan(arrived)) endpoint_.loop->defer(*this);
  }
  serve();
}

ref<mapping> channel_receiver::map(const segment_name& name) {
  errno = 0;
  auto found = endpoint_.path().same_host ? endpoint_.mappings.get(name, false) : ref<mapping>();
  // The usual reason is that the sender has died, and taken its descriptors with it.
  if (!found)
    reject(errno == EMFILE || errno == ENFILE || errno == ENOMEM ? errc::no_resources : errc::peer_lost);
  return found;
}

void channel_receiver::copy_loan(inbound& arrived) noexcept {
  const loan_frame loan = *frame_of<loan_frame>(arrived);
  endpoint_.or_fail([&] {
    const ref<mapping> source = lease_ || reject(errc::malformed) ? map(loan.segment) : ref<mapping>();
    if (!source) return;
    if (loan_copied_ == 0) loan_copy_ = block(loan.size);
    const std::size_t count = std::min<std::size_t>(loan.size - loan_copied_, 2 * copy_slice);
    std::memcpy(loan_copy_.data() + loan_copied_, source->data() + loan.offset + loan_copied_, count);
    loan_copied_ += count;
    if (loan_copied_ < loan.size) return;
    loan_copied_ = 0;
    std::atomic_thread_fence(std::memory_order_acquire);
    if (!lease_.live()) {
      reject(errc::peer_lost);
      return;
    }
    arrived.assign(std::move(loan_copy_), loan.size);
    post_frame(endpoint_, id_, repaid_frame());
  });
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

  loan_copy_ = {};
  loan_copied_ = 0;
}

}  // namespace coucx::detail
