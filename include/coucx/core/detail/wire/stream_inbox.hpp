#pragma once

#include "coucx/base/detail/recycler.hpp"
#include "coucx/core/detail/memory/piece_cursor.hpp"
#include "coucx/core/detail/wire/owned_waiter.hpp"

namespace coucx::detail {

class peer_link;

/// A coroutine that waits for stream data. It is done once `filled` has reached `wanted`.
class stream_waiter : public owned_waiter {
 public:
  using owned_waiter::owned_waiter;

  piece_cursor<mutable_buffer> into;
  std::size_t capacity = 0;
  std::size_t wanted = 0;
  std::size_t filled = 0;
  status leaving;  // Why it will fail, once its bytes are back in the stream.
};

/// The unread bytes of a stream, and who waits for them.
///
/// No receive is ever posted to UCX, which could not cancel it, and which discards unread data when
/// the peer goes. Instead the worker drains UCX after each progress call.
class stream_inbox final : job {
 public:
  explicit stream_inbox(peer_link& owner) : owner_(owner) {}
  ~stream_inbox() override { clear(); }

  /// Serves waiters, and queues the rest.
  void push(const_buffer bytes);
  /// Fills all of `into`, if that takes only part of the first chunk.
  [[gnu::always_inline]] bool try_fill(const mutable_buffer& into) noexcept {
    if (chunks_.empty() || !waiters_.empty() || !cpu_may_touch(into)) return false;
    chunk& first = chunks_.front();
    const std::size_t size = into.size();
    if (first.end - first.begin <= size) return false;
    const std::byte* from = first.storage.data() + std::exchange(first.begin, first.begin + size);
    consumed_ += static_cast<std::int64_t>(size);
    copy_host(into.data(), from, size);
    return true;
  }
  /// Fills `receiver` from the queue, and then finishes it or makes it wait.
  void receive(stream_waiter& receiver) noexcept;
  /// Puts back the bytes that a receiver had so far, and then fails it.
  void withdraw(stream_waiter& receiver, status why) noexcept;
  /// The same, all before returning.
  void withdraw_now(stream_waiter& receiver) noexcept;
  /// Moves a slice of bytes to or from the waiters, and leaves any more to later turns. Once the connection
  /// has ended, that fails those whom the queue cannot satisfy.
  void serve() noexcept;
  void clear() noexcept;

  /// How many bytes have left the queue for the first time since the last call.
  [[nodiscard]] std::int64_t take_consumed() noexcept {
    return consumed_ > 0 ? std::exchange(consumed_, 0) : 0;
  }
  [[nodiscard]] bool empty() const noexcept { return chunks_.empty(); }
  [[nodiscard]] const waiter_list<stream_waiter>& waiters() const noexcept { return waiters_; }

 private:
  struct chunk : list_hook<>, recycled {
    explicit chunk(std::size_t capacity) : storage(capacity) {}
    block storage;
    std::size_t begin = 0;
    std::size_t end = 0;
  };

  std::size_t fill(stream_waiter& receiver, const_buffer bytes) noexcept;
  /// These give the number of bytes that they have copied.
  std::size_t drain_into(stream_waiter& receiver, std::size_t most) noexcept;
  std::size_t put_back(stream_waiter& receiver) noexcept;
  void run() override;

  peer_link& owner_;
  list<chunk> chunks_;
  chunk* last_ = nullptr;
  std::int64_t consumed_ = 0;  // Negative while bytes that were put back are being read again.
  waiter_list<stream_waiter> waiters_;
};

}  // namespace coucx::detail
