#include "coucx/core/detail/wire/stream_inbox.hpp"

#include <algorithm>

#include "coucx/core/detail/wire/peer_link.hpp"

namespace coucx::detail {

std::size_t stream_inbox::fill(stream_waiter& receiver, const_buffer bytes) noexcept {
  const std::size_t count = std::min(bytes.size(), receiver.capacity - receiver.filled);
  const status copied = receiver.into.write(*owner_.context, receiver.filled, {bytes.data(), count});
  if (copied.failed()) [[unlikely]] {
    receiver.finish(copied);
    return 0;
  }
  receiver.filled += count;
  consumed_ += static_cast<std::int64_t>(count);
  return count;
}

void stream_inbox::push(const_buffer bytes) {
  const std::byte* next = bytes.data();
  std::size_t left = bytes.size();
  const auto advance = [&](std::size_t count) {
    next += count;
    left -= count;
  };
  while (left > 0 && chunks_.empty() && !waiters_.empty() && waiters_.front().leaving.ok()) {
    stream_waiter& receiver = waiters_.front();
    advance(fill(receiver, {next, left}));
    if (receiver.pending() && receiver.filled >= receiver.wanted) receiver.finish();
  }
  while (left > 0) {
    if (chunks_.empty() || last_->end == last_->storage.size()) {
      // Small while the queue is short, since every connection may have one.
      last_ = new chunk(std::max<std::size_t>(std::bit_ceil(left), chunks_.empty() ? 2048 : 32768));
      chunks_.push_back(*last_);
    }
    const std::size_t count = std::min(left, last_->storage.size() - last_->end);
    copy_host(last_->storage.data() + last_->end, next, count);
    last_->end += count;
    advance(count);
  }
}

void stream_inbox::receive(stream_waiter& receiver) noexcept {
  waiters_.push_back(receiver);
  if (waiters_.holds_only(receiver)) serve();
}

void stream_inbox::run() {
  owner_.worker->digest();  // Data may have come with the close.
  serve();
}

void stream_inbox::serve() noexcept {
  std::size_t copied = 0;
  while (!waiters_.empty() && copied < copy_slice) {
    stream_waiter& first = waiters_.front();
    if (first.leaving.ok() && chunks_.empty()) first.leaving = owner_.state();
    if (first.leaving.ok() && chunks_.empty()) break;
    copied += first.leaving.failed() ? put_back(first) : drain_into(first, copy_slice - copied);
  }
  if (copied >= copy_slice && !waiters_.empty()) owner_.loop->defer(*this);
  owner_.consumed(family::stream, take_consumed());
}

std::size_t stream_inbox::drain_into(stream_waiter& receiver, std::size_t most) noexcept {
  std::size_t copied = 0;
  while (receiver.filled < receiver.capacity && !chunks_.empty() && copied < most) {
    chunk& first = chunks_.front();
    const std::size_t count = fill(receiver, {first.storage.data() + first.begin, first.end - first.begin});
    if (!receiver.pending()) return copied;
    copied += count;
    first.begin += count;
    if (first.begin == first.end) delete &chunks_.pop_front();
  }
  if (receiver.filled >= receiver.wanted) receiver.finish();
  return copied;
}

// The last bytes go first, since each slice goes to the front of the queue.
std::size_t stream_inbox::put_back(stream_waiter& receiver) noexcept {
  const std::size_t count = owner_.receivable() ? std::min(receiver.filled, copy_slice) : 0;
  chunk* returned = nullptr;
  if (count != 0 && owner_.or_fail([&] { returned = new chunk(count); })) {
    returned->end = count;
    receiver.into.read(*owner_.context, receiver.filled -= count, returned->storage.bytes());
    consumed_ -= static_cast<std::int64_t>(count);
    if (chunks_.empty()) last_ = returned;
    chunks_.push_front(*returned);
  }
  if (returned == nullptr || receiver.filled == 0) receiver.finish(receiver.leaving);
  return count;
}

void stream_inbox::withdraw(stream_waiter& receiver, status why) noexcept {
  if (receiver.leaving.ok()) receiver.leaving = why;
  if (receiver.filled == 0) receiver.finish(why);
  owner_.loop->post(*this);
}

void stream_inbox::withdraw_now(stream_waiter& receiver) noexcept {
  withdraw(receiver, errc::cancelled);
  while (receiver.pending()) put_back(receiver);
}

void stream_inbox::clear() noexcept {
  while (!chunks_.empty()) delete &chunks_.pop_front();
}

}  // namespace coucx::detail
