#pragma once

#include <memory>

#include "coucx/core/detail/wire/peer_link.hpp"
#include "coucx/core/pooled_buffer.hpp"
#include "coucx/msg/detail/frame.hpp"
#include "coucx/msg/detail/lent_buffers.hpp"

namespace coucx::detail {

/// Sends a frame that has no payload, unless the endpoint has ended.
void post_frame(peer_link& endpoint, am_id id, const channel_frame& frame) noexcept;

/// The sending half of a channel. Small messages gather in a batch, which a job sends as soon as the
/// coroutines that are ready have run: nothing waits for a timer.
class channel_sender final : job {
 public:
  channel_sender(peer_link& endpoint, am_id id, std::size_t max_message_size);
  ~channel_sender() override;

  /// Adds a message of `size` bytes to the batch and gives the place for them, or null if that would
  /// take waiting, or the message is not one for a batch, or `source` turns out to be a GPU's memory.
  [[gnu::always_inline]] std::byte* reserve(std::size_t size, const std::byte* source = nullptr) {
    if (!fits(size) || size >= unchecked_below_ || credit.in_use()) [[unlikely]]
      return reserve_slowly(size, source);
    return append(size);
  }

  /// For calls and replies: sends the batch early, so that both sides work at once instead of in turns.
  /// Over a network, each batch costs too much for that.
  void keep_peer_busy() noexcept {
    if (endpoint_.path().same_host) flush();
  }

  /// The general send. `owned`, unless it is empty, is the only piece, and need not be waited for.
  task<status> send(std::span<const const_buffer> pieces, pooled_buffer owned = {},
                    semaphore::permit held_turn = {});
  /// Hands `buffer` to the peer to read in place, if that can be done now.
  [[nodiscard]] bool try_lend(pooled_buffer& buffer);
  /// Does that when it can be done, and sends it if it never can.
  task<status> lend(pooled_buffer buffer);
  task<status> shut_down();
  void flush() noexcept {
    if (write_ != nullptr) send_batch();
    if (to_return_) [[unlikely]]
      send_return();
  }
  /// Tells the peer that we have dropped a message that it lent: with our next loan, or else once the
  /// coroutines that are ready have run.
  void give_back(std::uint32_t sequence) noexcept;
  /// Sends the batch if that is all that the loop would do next.
  void flush_if_alone() noexcept {
    if (endpoint_.loop->has_only(*this)) flush();
  }
  /// Sends what was accepted and the end of the stream, and fails senders that are waiting.
  void finish(status why, bool failed) noexcept;

  void on_frame(const open_frame& opened) noexcept;
  void on_frame(const window_frame& more) noexcept;
  void on_frame(const stop_frame& stop) noexcept;
  void on_frame(const go_frame& go) noexcept;
  void on_frame(const mapped_frame& mapped) noexcept;
  void on_frame(const repaid_frame& repaid) noexcept;
  void on_frame(const returned_frame& returned) noexcept { lent.take_back(returned.sequence); }
  void on_failure(status why) noexcept;
  /// Takes back all memory that is on loan.
  void recall_loans(status why) noexcept;
  [[nodiscard]] bool has_loans() const noexcept { return !loans_.empty(); }

  flow credit;
  lent_buffers lent;
  std::size_t calls_in_batch = 0;  // Counted by an RPC client.

 private:
  struct loan;

  [[nodiscard]] bool fits(std::size_t size) const noexcept {
    return size + sizeof(batch_length) <= static_cast<std::size_t>(limit_ - write_);
  }
  [[gnu::always_inline]] std::byte* append(std::size_t size) noexcept {
    const auto length = static_cast<batch_length>(size);
    std::byte* const start = write_;
    write_ = start + sizeof(length) + size;
    endpoint_.count_sent(size);
    std::memcpy(start, &length, sizeof(length));
    return start + sizeof(length);
  }

  std::byte* reserve_slowly(std::size_t size, const std::byte* source);
  void limit_size(std::size_t most) noexcept;
  /// False if there is no credit for it.
  [[nodiscard]] bool open_batch(std::size_t first_size);
  void renew_batch(std::size_t needed);
  void send_batch() noexcept;
  void send_return() noexcept;
  void run() override { flush(); }

  /// Whether the peer can map `bytes`. The first time, it has yet to be asked.
  [[nodiscard]] bool can_lend(const_buffer bytes) noexcept;
  task<status> admit(std::size_t size, bool is_batched, semaphore::permit& turn);
  /// Pays for a large message, and gives its sequence number.
  std::uint32_t start_large(std::size_t size, bool in_place = false) noexcept;
  task<status> lend_to_copy(const_buffer bytes, pooled_buffer owned);
  void lend_in_place(pooled_buffer& buffer);
  [[nodiscard]] loan_frame loan_of(const_buffer bytes, bool in_place) noexcept;
  task<status> send_by_rendezvous(std::span<const const_buffer> pieces, pooled_buffer owned);

  std::byte* write_ = nullptr;  // Null unless a batch is open.
  std::byte* limit_ = nullptr;
  std::size_t unchecked_below_ =
      0;  // Zero on a host with a GPU, so that others pay nothing for finding its memory.
  std::size_t max_message_size_ = SIZE_MAX;
  peer_link& endpoint_;
  const am_id id_;
  std::unique_ptr<owned_send> batch_;
  std::uint32_t sequence_ = 0;
  std::size_t peer_window_ = 0;  // Zero until the peer has opened the channel.
  bool asked_ = false;
  std::optional<std::uint32_t> awaited_;  // The message that a reader is waiting for, if we have asked.
  bool ended_ = false;
  std::optional<std::uint32_t> to_return_;

  // A receiver checks the lease after copying a loan. Revoking it makes the memory ours again at once,
  // even from a receiver that has stopped halfway.
  shared_segment lease_;
  enum class lease_stage : std::uint8_t { untried, offered, accepted, unusable };
  lease_stage lease_stage_ = lease_stage::untried;
  list<loan> loans_;
};

}  // namespace coucx::detail
