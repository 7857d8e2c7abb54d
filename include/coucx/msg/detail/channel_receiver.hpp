#pragma once

#include <unordered_map>

#include "coucx/core/detail/wire/peer_link.hpp"
#include "coucx/msg/detail/frame.hpp"
#include "coucx/msg/message.hpp"

namespace coucx::detail {

class channel_sender;

/// A coroutine that waits for a channel's next message.
class message_waiter : public owned_waiter {
 public:
  using owned_waiter::owned_waiter;

  message received;
};

/// The receiving half of a channel. Large messages are fetched as they are announced, whether or not
/// anyone is reading, so that a send in flight does not depend on the reader.
class channel_receiver final : job {
 public:
  channel_receiver(peer_link& endpoint, am_id id, std::size_t max_message_size);

  /// Steps to the next message of the batch that is being read. While anyone waits there is none.
  [[gnu::always_inline]] bool next_batched(const std::byte*& data, std::size_t& size) noexcept {
    return reader_.next(data, size);
  }
  /// Hands out what next_batched() has just found.
  [[gnu::always_inline]] message batched(const std::byte* data, std::size_t size) noexcept {
    return {data, size, take_from_batch(size)};
  }
  /// The same in parts: gives what keeps the bytes alive.
  [[gnu::always_inline]] const ref<inbound>& take_from_batch(std::size_t size) noexcept {
    endpoint_.count_received(size);
    return current_;
  }

  /// Moves on to the next batch, if it has come and this one has been read. Tells whether there is one to
  /// read.
  [[nodiscard]] bool load_batch() noexcept { return !reader_.at_end() || load_queued_batch(); }
  /// Lets go of a batch that has been read, so that this need not be done when the next is awaited.
  void drop_batch() noexcept { current_ = {}; }
  [[nodiscard]] bool at_end_of_batch() const noexcept { return reader_.at_end(); }
  /// Whether nothing is unread.
  [[nodiscard]] bool idle() const noexcept { return reader_.at_end() && ordered_.empty(); }

  /// Grants the peer its window.
  void open() noexcept;
  void hurry_credit() noexcept;
  /// Finishes `receiver`, or makes it wait.
  void receive(message_waiter& receiver) noexcept;

  /// These run inside UCX's handler.
  void on_batch(ref<inbound> arrived) noexcept;
  void on_large(ref<inbound> arrived) noexcept;
  /// `size` is that of the message that the frame stands for.
  void on_sequenced(std::size_t size, ref<inbound> arrived) noexcept;
  void on_loan(const loan_frame& loan, ref<inbound> arrived, channel_sender& way_back) noexcept;
  void on_ask() noexcept;
  void on_lease(const segment_name& lease) noexcept;
  void discard(ref<inbound> arrived) noexcept;

  /// Ends with `why` once what has wholly arrived is read.
  void end_after_unread(status why) noexcept;
  /// Ends with `why` now. Safe inside UCX's handler.
  void end_now(status why) noexcept;
  /// Frees what end_now() has left unread.
  void drop_unread() noexcept;

  [[nodiscard]] std::size_t waiting() const noexcept { return waiters_.size(); }

 private:
  void serve() noexcept;
  /// Fails the connection. Always gives false.
  bool reject(status why) noexcept;
  /// Charges an arrival to the window. False if nothing more is taken.
  [[nodiscard]] bool admit(std::size_t size) noexcept;
  void widen() noexcept;
  void queue_in_order(ref<inbound> arrived) noexcept;
  void return_credit_for(const inbound& taken) noexcept;
  bool load_queued_batch() noexcept;
  void begin_reading(ref<inbound> batch) noexcept;
  bool take_batched(message& into) noexcept;
  bool advance(message& into) noexcept;
  void run() override;
  /// Copies its next slice.
  void copy_loan(inbound& arrived) noexcept;
  /// Null, with the connection failed, if that cannot be done.
  [[nodiscard]] ref<mapping> map(const segment_name& name);

  batch_reader reader_;
  ref<inbound> current_;
  peer_link& endpoint_;
  const am_id id_;
  waiter_list<message_waiter> waiters_;
  inbound_queue ordered_;
  inbound_queue early_;
  inbound_queue discarded_;
  std::uint32_t next_sequence_ = 0;
  window window_;
  std::int64_t cap_;
  std::int64_t reserve_;  // Credit that widen() has yet to grant.
  std::size_t max_message_size_;
  status ended_;      // Nothing more can be read.
  status ends_with_;  // Nothing more will arrive.
  bool asked_ = false;
  block loan_copy_;  // Of the first loan that is not whole.
  std::size_t loan_copied_ = 0;
  shared_segment lease_;
};

}  // namespace coucx::detail
