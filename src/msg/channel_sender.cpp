#include "coucx/msg/detail/channel_sender.hpp"

#include "coucx/core/detail/ops/outgoing_payload.hpp"
#include "coucx/core/detail/ops/request.hpp"
#include "coucx/core/detail/ops/send.hpp"

namespace coucx::detail {
namespace {

struct pooled_send final : owned_send {
  explicit pooled_send(pooled_buffer owned) : buffer(std::move(owned)) {}
  pooled_buffer buffer;
  const const_buffer bytes = buffer;
  offer paced;
};

constexpr std::size_t batch_size_for(std::size_t message_size) {
  return sizeof(batch_sequence) + sizeof(batch_length) + message_size;
}

task<status> wait_on(wait_list& list) { co_return co_await status_of(list.wait("channel::send")); }

}  // namespace

/// Memory that the receiver has yet to copy: a pool's, or that of a sender who is waiting.
struct channel_sender::loan : list_hook<>, recycled {
  pooled_buffer owned;
  region::pin memory;
  wait_list repaid;
};

void post_frame(peer_link& endpoint, am_id id, const channel_frame& frame) noexcept {
  if (endpoint.state().failed()) return;
  endpoint.or_fail([&] {
    auto carrier = std::make_unique<owned_send>();
    endpoint.post(id, header_of(frame), {}, carrier);
  });
}

channel_sender::channel_sender(peer_link& endpoint, am_id id, std::size_t max_message_size)
    : credit(endpoint.budget, true), endpoint_(endpoint), id_(id) {
  limit_size(max_message_size);
}

channel_sender::~channel_sender() { recall_loans(errc::cancelled); }

[[gnu::always_inline]] inline bool channel_sender::open_batch(std::size_t first_size) {
  const std::size_t needed = batch_size_for(first_size);
  std::size_t size = std::max(endpoint_.path().segment_payload, needed);
  if (!credit.affords(channel_cost(size))) [[unlikely]] {
    if (!credit.affords(channel_cost(needed))) return false;
    size = size_paid_by(credit.afford_up_to(channel_cost(size)));
  }
  if (!batch_ || batch_->payload.size() < size) [[unlikely]]
    renew_batch(size);
  write_ = batch_->payload.data() + sizeof(batch_sequence);
  limit_ = batch_->payload.data() + size;
  endpoint_.loop->post(*this);
  return true;
}

[[gnu::noinline]] void channel_sender::renew_batch(std::size_t needed) {
  auto made = std::make_unique<owned_send>();
  made->payload = block(std::max(endpoint_.path().segment_payload, needed));
  batch_ = std::move(made);
}

void channel_sender::limit_size(std::size_t most) noexcept {
  max_message_size_ = std::min(max_message_size_, most);
  unchecked_below_ = gpus_are_present ? 0 : std::min(max_message_size_, max_batched) + 1;
}

std::byte* channel_sender::reserve_slowly(std::size_t size, const std::byte* source) {
  if (size > std::min(max_batched, max_message_size_) || credit.in_use()) return nullptr;
  if (source != nullptr && !cpu_may_touch(const_buffer(source, 1))) return nullptr;
  if (fits(size)) return append(size);
  flush();
  return open_batch(size) ? append(size) : nullptr;
}

void channel_sender::send_batch() noexcept {
  auto carrier = std::move(batch_);
  std::byte* start = carrier->payload.data();
  const auto size = static_cast<std::size_t>(std::exchange(write_, nullptr) - start);
  const batch_sequence sequence = sequence_++;
  std::memcpy(start, &sequence, sizeof(sequence));
  limit_ = nullptr;
  credit.spend(channel_cost(size));
  endpoint_.post(id_, {}, {start, size}, carrier);
  credit.trim();
  calls_in_batch = 0;
  if (!to_return_) unlink();
  // Storage of one shared-memory segment is kept for the next batch. A network's is too large for that.
  if (carrier && carrier->payload.size() == default_segment_payload) batch_ = std::move(carrier);
}

task<status> channel_sender::send(std::span<const const_buffer> pieces, pooled_buffer owned,
                                  semaphore::permit held_turn) {
  const std::size_t size = total_size(pieces);
  if (credit.state().failed()) co_return credit.state();
  if (size > max_message_size_) co_return errc::message_too_large;
  const auto lendable = [&] {
    return pieces.size() == 1 && size >= default_segment_payload && can_lend(pieces[0]);
  };
  // However this sender's turn ends, those who are parked must not be left without anyone to wake them.
  const auto unpark_if_last = [](flow* queue) {
    if (!queue->in_use()) queue->unpark();
  };
  std::unique_ptr<flow, decltype(unpark_if_last)> leaving(&credit);
  semaphore::permit turn = std::move(held_turn);

  if (size <= max_batched && !lendable()) {
    block staged;  // Only a copy from a device can fail, and must not leave half a message in the batch.
    if (!cpu_may_touch_all(pieces)) {
      staged = block(size);
      if (const status copied = gather(*endpoint_.context, pieces, staged.data()); copied.failed())
        co_return copied;
    }
    std::byte* place = reserve(size);
    if (place == nullptr) {
      const status admitted = co_await admit(size, true, turn);
      if (admitted.failed()) co_return admitted;
      if (!fits(size) && !open_batch(size)) co_return credit.state();
      place = append(size);
    }
    const const_buffer whole = staged.bytes();
    const status copied =
        gather(*endpoint_.context, staged.data() != nullptr ? std::span(&whole, 1) : pieces, place);
    const bool queued = static_cast<bool>(std::exchange(turn, {}));
    if (queued && credit.in_use())
      co_await status_of(credit.park());  // The message is sent, whatever this gives.
    co_return copied;
  }

  const status admitted = co_await admit(size, false, turn);
  if (admitted.failed()) co_return admitted;
  turn = {};  // The next sender is only queued, so this send still starts first.
  leaving.reset();
  auto transfer =
      lendable() ? lend_to_copy(pieces[0], std::move(owned)) : send_by_rendezvous(pieces, std::move(owned));
  co_return co_await transfer;
}

// The receiver fetches a large message unasked, so it must have opened the channel. One that is larger than
// its window, or that other flows leave no room for, needs a reader who is waiting.
task<status> channel_sender::admit(std::size_t size, bool is_batched, semaphore::permit& turn) {
  const std::int64_t cost = channel_cost(is_batched ? batch_size_for(size) : size);
  status outcome = co_await credit.admit(turn, 0);
  while (outcome.ok() && size <= max_message_size_) {
    if (is_batched && fits(size)) co_return {};
    flush();
    if (credit.state().failed()) co_return credit.state();
    const bool suits_window = is_batched || size <= peer_window_;
    if (awaited_ == sequence_) credit.overdraw(cost);
    if ((suits_window || awaited_ == sequence_) && credit.affords(cost)) co_return {};
    const bool needs_reader = !suits_window || credit.depends_on_others_for(cost);
    if (needs_reader && peer_window_ != 0 && !std::exchange(asked_, true))
      post_frame(endpoint_, id_, ask_frame());
    if (credit.state().failed()) co_return credit.state();  // Asking may have found the connection broken.
    outcome = co_await status_of(credit.wait());
  }
  co_return outcome.ok() ? errc::message_too_large : outcome;
}

std::uint32_t channel_sender::start_large(std::size_t size, bool in_place) noexcept {
  credit.spend(channel_cost(in_place ? 0 : size));
  endpoint_.count_sent(size);
  return sequence_++;
}

task<status> channel_sender::send_by_rendezvous(std::span<const const_buffer> pieces, pooled_buffer owned) {
  const std::size_t size = total_size(pieces);
  if (owned.capacity() != 0) {
    auto pooled = std::make_unique<pooled_send>(std::move(owned));
    pooled->paced.precede_send(endpoint_, {&pooled->bytes, 1});
    std::unique_ptr<owned_send> carrier = std::move(pooled);
    const large_frame header{.sequence = start_large(size)};
    endpoint_.post(id_, bytes_of(header), pieces[0], carrier, UCP_AM_SEND_FLAG_RNDV);
    co_return endpoint_.state();
  }
  outgoing_payload payload;
  if (const status prepared = payload.prepare(endpoint_, pieces); prepared.failed()) co_return prepared;
  offer paced;
  paced.precede_send(endpoint_, pieces);
  large_frame header;
  auto call = ucp_call(&endpoint_, "channel::send", payload.whole(), [&](ucp_request_param_t& param) {
    header.sequence = start_large(size);
    const envelope to{id_, bytes_of(header).data(), sizeof(header)};
    return submit(send_kind::am, endpoint_, to, payload.describe(param), param);
  });
  co_return co_await status_of(call);
}

bool channel_sender::can_lend(const_buffer bytes) noexcept {
  const region* memory = bytes.registration();
  if (memory == nullptr || !memory->segment || bytes.size() == 0) return false;
  if (lease_stage_ == lease_stage::untried && endpoint_.path().same_host) {
    try {
      lease_ = shared_segment::create(0, random_id());
      lease_stage_ = lease_stage::offered;
      post_frame(endpoint_, id_, lease_frame{.lease = lease_.name()});
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): an ordinary send needs no descriptor
    }
  }
  return lease_stage_ == lease_stage::accepted;
}

loan_frame channel_sender::loan_of(const_buffer bytes, bool in_place) noexcept {
  const shared_segment& segment = bytes.registration()->segment;
  const auto returned = std::exchange(to_return_, std::nullopt);
  if (write_ == nullptr) unlink();
  return {.in_place = static_cast<std::uint8_t>(in_place),
          .also_returns = static_cast<std::uint8_t>(returned.has_value()),
          .sequence = start_large(bytes.size(), in_place),
          .returned = returned.value_or(0),
          .size = bytes.size(),
          .offset = static_cast<std::uint64_t>(bytes.data() - segment.data()),
          .segment = segment.name()};
}

void channel_sender::lend_in_place(pooled_buffer& buffer) {
  const const_buffer bytes = buffer;
  lent.add(sequence_, std::move(buffer));
  post_frame(endpoint_, id_, loan_of(bytes, true));
  endpoint_.touch();
}

void channel_sender::give_back(std::uint32_t sequence) noexcept {
  if (to_return_) send_return();
  to_return_ = sequence;
  if (!linked()) endpoint_.loop->post(*this);
}

void channel_sender::send_return() noexcept {
  post_frame(endpoint_, id_, returned_frame{.sequence = *std::exchange(to_return_, std::nullopt)});
  if (write_ == nullptr) unlink();
}

bool channel_sender::try_lend(pooled_buffer& buffer) {
  if (write_ != nullptr) send_batch();
  if (buffer.size() > max_message_size_ || !credit.open(channel_cost(0)) || !can_lend(buffer)) return false;
  lend_in_place(buffer);
  return true;
}

task<status> channel_sender::lend(pooled_buffer buffer) {
  const const_buffer bytes = buffer;
  semaphore::permit turn;
  status outcome = co_await credit.admit(turn, 0);
  while (outcome.ok() && !can_lend(bytes) && credit.state().ok() && lease_stage_ == lease_stage::offered)
    outcome = co_await status_of(credit.wait());
  flush();
  if (outcome.ok() && (!can_lend(bytes) || bytes.size() > max_message_size_)) {
    auto sending = send({&bytes, 1}, std::move(buffer), std::move(turn));
    co_return co_await sending;
  }
  if (outcome.ok()) outcome = co_await credit.admit(turn, channel_cost(0));
  if (outcome.ok()) lend_in_place(buffer);
  credit.unpark();
  co_return outcome;
}

task<status> channel_sender::lend_to_copy(const_buffer bytes, pooled_buffer owned) {
  const bool waits = owned.capacity() == 0;
  auto made = std::make_unique<loan>();
  auto until_repaid = waits ? wait_on(made->repaid) : task<status>();
  made->owned = std::move(owned);
  made->memory = region::pin_of(bytes.registration());

  loans_.push_back(*made.release());
  post_frame(endpoint_, id_, loan_of(bytes, false));
  endpoint_.touch();
  if (!waits) co_return endpoint_.state();
  committed repayment(endpoint_, std::move(until_repaid));
  co_return co_await repayment;
}

void channel_sender::recall_loans(status why) noexcept {
  lease_.revoke();
  lease_stage_ = lease_stage::unusable;
  while (!loans_.empty()) {
    const std::unique_ptr<loan> recalled(&loans_.pop_front());
    recalled->repaid.notify_all(why);
  }
}

task<status> channel_sender::shut_down() {
  semaphore::permit turn;
  const status taken = co_await credit.take_turn(turn);
  if (taken.failed()) co_return taken;
  finish(errc::closed, false);
  co_return endpoint_.state() == errc::closed ? status() : endpoint_.state();
}

void channel_sender::finish(status why, bool failed) noexcept {
  flush();
  if (!std::exchange(ended_, true)) {
    post_frame(endpoint_, id_,
               end_frame{.sender_failed = static_cast<std::uint8_t>(failed), .sequence = sequence_++});
  }
  credit.shut(why);
}

void channel_sender::on_failure(status why) noexcept {
  write_ = limit_ = nullptr;
  batch_.reset();
  credit.shut(why);
}

void channel_sender::on_frame(const open_frame& opened) noexcept {
  peer_window_ = opened.credit + initial_window;
  limit_size(opened.max_message_size);
  credit.widen(opened.credit);
}

void channel_sender::on_frame(const window_frame& more) noexcept {
  more.widens != 0 ? credit.widen(more.credit) : credit.repay(more.credit);
}

void channel_sender::on_frame(const stop_frame& /*stop*/) noexcept {
  on_failure(errc::closed);
  credit.repay(unlimited_credit);  // It has dropped what was unread.
  recall_loans(errc::closed);
  endpoint_.changed.notify_all();  // A close may be waiting for the loans.
}

void channel_sender::on_frame(const go_frame& go) noexcept {
  if (std::exchange(asked_, false)) awaited_ = go.sequence;
  credit.poke();
}

void channel_sender::on_frame(const mapped_frame& mapped) noexcept {
  if (lease_stage_ == lease_stage::offered)
    lease_stage_ = mapped.is_mapped != 0 ? lease_stage::accepted : lease_stage::unusable;
  credit.poke();
}

void channel_sender::on_frame(const repaid_frame& /*repaid*/) noexcept {
  if (!loans_.empty()) std::unique_ptr<loan>(&loans_.pop_front())->repaid.notify_all();
  endpoint_.changed.notify_all();
}

}  // namespace coucx::detail
