#include "coucx/core/detail/wire/stream_inbox.hpp"

#include <algorithm>

#include "coucx/core/detail/wire/peer_link.hpp"

namespace coucx::detail {

std::size_t stream_inbox::fill(stream_waiter& receiver, const_buffer bytes) noexcept {
  const std::size_t count = std::min(bytes.size(), receiver.into.size() - receiver.filled);
  const status copied = owner_.context->copy(
      {receiver.into.data() + receiver.filled, count, receiver.into.type()}, {bytes.data(), count});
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
  while (left > 0 && !waiters_.empty()) {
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
  if (waiters_.empty()) drain_into(receiver);
  if (receiver.pending()) waiters_.push_back(receiver);
}

void stream_inbox::drain_into(stream_waiter& receiver) noexcept {
  while (receiver.filled < receiver.into.size() && !chunks_.empty()) {
    chunk& first = chunks_.front();
    first.begin += fill(receiver, {first.storage.data() + first.begin, first.end - first.begin});
    if (!receiver.pending()) return;
    if (first.begin == first.end) delete &chunks_.pop_front();
  }
  if (receiver.filled >= receiver.wanted) receiver.finish();
}

void stream_inbox::withdraw(stream_waiter& receiver, status why) noexcept {
  receiver.finish(why);
  if (receiver.filled == 0 || (owner_.state().failed() && !owner_.inbox_readable())) return;
  chunk* returned = nullptr;
  if (!owner_.or_fail([&] { returned = new chunk(receiver.filled); })) return;
  returned->end = std::exchange(receiver.filled, 0);
  owner_.context->copy(returned->storage.bytes(),
                       {receiver.into.data(), returned->end, receiver.into.type()});
  consumed_ -= static_cast<std::int64_t>(returned->end);
  if (chunks_.empty()) last_ = returned;
  chunks_.push_front(*returned);
  while (!waiters_.empty() && !chunks_.empty()) drain_into(waiters_.front());
}

void stream_inbox::fail_waiters(status why) noexcept {
  while (!waiters_.empty()) withdraw(waiters_.front(), why);
}

void stream_inbox::clear() noexcept {
  while (!chunks_.empty()) delete &chunks_.pop_front();
}

}  // namespace coucx::detail
