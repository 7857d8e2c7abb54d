#pragma once

#include <span>
#include <string>
#include <vector>

#include "coucx/core/buffer_pool.hpp"
#include "coucx/core/detail/block_ranges.hpp"
#include "coucx/core/detail/connection/connection.hpp"
#include "coucx/core/detail/ops/stream_recv.hpp"
#include "coucx/core/detail/rma/access.hpp"
#include "coucx/core/remote_memory.hpp"
#include "coucx/core/worker.hpp"

namespace coucx {

/// A connection to one peer.
///
/// Operations start when awaited, and the endpoint must be alive then. Their buffers must live until the
/// await ends, and are never touched after it. Sends of one family leave in the order they were awaited,
/// and wait while the peer has too much unread.
///
/// Cancelling an operation that is only waiting is harmless. A transfer in flight gets
/// context_options::cancel_grace to finish; after that the endpoint is aborted.
///
/// Tags are received here, unless it was made on an explicit worker with many peers: then those calls fail
/// with errc::shared_worker. Destroying an endpoint without close() is like abort(),
/// except that its operations fail with errc::cancelled.
/// @ingroup handles
class endpoint : public tag_receiver<endpoint> {
  // The overloads for pieces and pooled buffers are templates only so that `{}` means no bytes.
  using kind = detail::send_kind;
  using atomic = detail::atomic_kind;

 public:
  /// No connection. Every operation fails with errc::invalid_handle.
  endpoint() = default;

  /// Connects `local` to the worker at `peer`, which may be its own address. If the peer has already made
  /// an endpoint to us, this is its other end. Throws errc::incompatible if the two cannot work together.
  endpoint(worker& local, const address& peer);

  /// @name Tags
  /// @{

  /// Sends `data`. It ends when the buffer is free: for 60 KiB or more, once the peer receives it.
  [[nodiscard]] auto tag_send(const const_buffer& data, tag_t tag) noexcept {
    return detail::send_op<kind::tag>(state_.get(), {tag}, data);
  }
  /// Sends several buffers as one message.
  template <class = void>
  [[nodiscard]] auto tag_send(std::span<const const_buffer> pieces, tag_t tag) noexcept {
    return detail::wait_as<detail::send_waiter>(kind::tag, state_.get(), detail::envelope{tag}, pieces);
  }
  /// Sends `data`, and returns it to its pool afterwards.
  template <class = void>
  task<> tag_send(pooled_buffer&& data, tag_t tag) {
    auto send = tag_send(data.buffer(), tag);
    return detail::send_and_release(std::move(send), std::move(data));
  }
  /// Sends `data`, and ends only when a receive has matched it.
  [[nodiscard]] auto tag_send_sync(const const_buffer& data, tag_t tag) noexcept {
    return detail::send_op<kind::tag_sync>(state_.get(), {tag}, data);
  }

  /// @}
  /// @name Stream
  /// @{

  /// Appends `data` to the stream, unbroken by concurrent sends.
  [[nodiscard]] auto stream_send(const const_buffer& data) noexcept {
    return detail::send_op<kind::stream>(state_.get(), {}, data);
  }
  /// Appends several buffers.
  template <class = void>
  [[nodiscard]] auto stream_send(std::span<const const_buffer> pieces) noexcept {
    return detail::wait_as<detail::send_waiter>(kind::stream, state_.get(), detail::envelope{}, pieces);
  }
  /// Appends `data`, and returns it to its pool afterwards.
  template <class = void>
  task<> stream_send(pooled_buffer&& data) {
    auto send = stream_send(data.buffer());
    return detail::send_and_release(std::move(send), std::move(data));
  }
  /// Waits for at least one byte, and gives the number received. At the end it fails with errc::closed.
  [[nodiscard]] auto stream_recv(const mutable_buffer& into) noexcept {
    return detail::stream_recv_op(state_.get(), into, false);
  }
  /// Fills `into`, and gives its size. If that fails or is cancelled, the bytes so far stay in the stream.
  [[nodiscard]] auto stream_recv_exactly(const mutable_buffer& into) noexcept {
    return detail::stream_recv_op(state_.get(), into, true);
  }
  /// Fills several buffers in order, likewise, and gives their total size.
  task<std::size_t> stream_recv_exactly(std::span<const mutable_buffer> pieces) {
    return detail::stream_recv_pieces(detail::ref<detail::peer_link>(state_.get()), pieces);
  }

  /// @}
  /// @name Active messages
  /// @{

  /// Sends `header`, which is host memory of at most max_am_header() bytes, and `payload` to `id`.
  /// The peer queues it until someone receives on that id. It ends as tag_send() does.
  [[nodiscard]] auto am_send(am_id id, const const_buffer& header, const const_buffer& payload) noexcept {
    return detail::send_op<kind::am>(state_.get(), {id, header.data(), header.size()}, payload);
  }
  /// Sends several buffers as one payload.
  template <class = void>
  [[nodiscard]] auto am_send(am_id id, const_buffer header, std::span<const const_buffer> pieces) noexcept {
    return detail::wait_as<detail::send_waiter>(kind::am, state_.get(),
                                                detail::envelope{id, header.data(), header.size()}, pieces);
  }
  /// Sends `payload`, and returns it to its pool afterwards.
  template <class = void>
  task<> am_send(am_id id, const_buffer header, pooled_buffer&& payload) {
    auto send = am_send(id, header, payload.buffer());
    return detail::send_and_release(std::move(send), std::move(payload));
  }
  /// Receives this peer's next message on `id`, and gives an am_message. Cancelling it is harmless.
  /// One above context_options::max_message_size fails with errc::message_too_large and stays queued.
  [[nodiscard]] auto am_recv(am_id id) noexcept { return detail::am_recv_op(state_.get(), id, true); }
  /// Like am_recv(), but leaves a large payload with the sender, for am_message::fetch().
  [[nodiscard]] auto am_recv_header(am_id id) noexcept { return detail::am_recv_op(state_.get(), id, false); }
  /// The longest header that am_send() takes: 7,680 bytes on every transport. To a plain UCP peer it is at
  /// most UCX's own limit, which over RDMA is below the link's MTU.
  [[nodiscard]] std::size_t max_am_header() const { return state().max_am_header(); }

  /// @}
  /// @name Remote memory
  /// An access outside the region, without the right, or to a released region fails and changes nothing.
  /// @{

  /// Writes `data` at `offset`. When it ends the bytes are in the peer's memory, except on the native
  /// path, where that takes a flush().
  [[nodiscard]] auto put(const const_buffer& data, const remote_memory& target,
                         std::size_t offset = 0) noexcept {
    return detail::rma_op(state_.get(), data, target.state(), offset);
  }
  /// Fills `into` from `offset`.
  [[nodiscard]] auto get(const mutable_buffer& into, const remote_memory& source,
                         std::size_t offset = 0) noexcept {
    return detail::rma_op(state_.get(), into, source.state(), offset);
  }
  /// Writes `data` at `offset`, then sends an empty message with `tag`. Whoever receives that sees the bytes.
  task<> put_notify(const_buffer data, const remote_memory& target, std::size_t offset, tag_t tag);
  /// @}

  /// @name Lists of blocks
  /// Each moves any number of blocks, in any of the peer's regions, as one operation and in no particular
  /// order. The blocks and their remote_memory objects must live until the await ends; a temporary range is
  /// kept.
  ///
  /// A block that may not be accessed fails the call with a block_error, before any byte moves. After a later
  /// failure or a cancellation, each byte may or may not have moved, and part of a put may still take effect
  /// until the next flush(). Cancelling harms nothing else, except that what a card is doing is a transfer in
  /// flight.
  /// @{

  /// Fills each read_block.
  template <block_range<read_block> Blocks>
  task<> get(Blocks&& blocks) {
    return move_blocks<read_block>(std::forward<Blocks>(blocks), {});
  }
  /// Writes each write_block. When it ends the bytes are in the peer's memory, on every path.
  template <block_range<write_block> Blocks>
  task<> put(Blocks&& blocks) {
    return move_blocks<write_block>(std::forward<Blocks>(blocks), {});
  }
  /// Fills each read_block, then sends an empty message with `tag`. Whoever receives that may reuse the
  /// bytes.
  template <block_range<read_block> Blocks>
  task<> get_notify(Blocks&& blocks, tag_t tag) {
    return move_blocks<read_block>(std::forward<Blocks>(blocks), tag);
  }
  /// Writes each write_block, then sends an empty message with `tag`. Whoever receives that sees the bytes.
  template <block_range<write_block> Blocks>
  task<> put_notify(Blocks&& blocks, tag_t tag) {
    return move_blocks<write_block>(std::forward<Blocks>(blocks), tag);
  }
  /// @}
  /// @name Atomics
  /// The operand's type sets the width, and the address must be a multiple of it. Those that fetch give
  /// the old value. All of them have taken effect when they end.
  /// @{

  /// Adds `operand`.
  template <atomic_operand T>
  [[nodiscard]] auto atomic_add(const remote_memory& target, std::size_t offset, T operand) noexcept {
    return detail::atomic_op<atomic::add, T, void>(state_.get(), target.state(), offset, operand);
  }
  /// Adds `operand`, and gives the old value.
  template <atomic_operand T>
  [[nodiscard]] auto atomic_fetch_add(const remote_memory& target, std::size_t offset, T operand) noexcept {
    return detail::atomic_op<atomic::add, T, T>(state_.get(), target.state(), offset, operand);
  }
  /// Applies bitwise and with `operand`.
  template <atomic_operand T>
  [[nodiscard]] auto atomic_and(const remote_memory& target, std::size_t offset, T operand) noexcept {
    return detail::atomic_op<atomic::bit_and, T, void>(state_.get(), target.state(), offset, operand);
  }
  /// Applies bitwise and with `operand`, and gives the old value.
  template <atomic_operand T>
  [[nodiscard]] auto atomic_fetch_and(const remote_memory& target, std::size_t offset, T operand) noexcept {
    return detail::atomic_op<atomic::bit_and, T, T>(state_.get(), target.state(), offset, operand);
  }
  /// Applies bitwise or with `operand`.
  template <atomic_operand T>
  [[nodiscard]] auto atomic_or(const remote_memory& target, std::size_t offset, T operand) noexcept {
    return detail::atomic_op<atomic::bit_or, T, void>(state_.get(), target.state(), offset, operand);
  }
  /// Applies bitwise or with `operand`, and gives the old value.
  template <atomic_operand T>
  [[nodiscard]] auto atomic_fetch_or(const remote_memory& target, std::size_t offset, T operand) noexcept {
    return detail::atomic_op<atomic::bit_or, T, T>(state_.get(), target.state(), offset, operand);
  }
  /// Applies bitwise exclusive or with `operand`.
  template <atomic_operand T>
  [[nodiscard]] auto atomic_xor(const remote_memory& target, std::size_t offset, T operand) noexcept {
    return detail::atomic_op<atomic::bit_xor, T, void>(state_.get(), target.state(), offset, operand);
  }
  /// Applies bitwise exclusive or with `operand`, and gives the old value.
  template <atomic_operand T>
  [[nodiscard]] auto atomic_fetch_xor(const remote_memory& target, std::size_t offset, T operand) noexcept {
    return detail::atomic_op<atomic::bit_xor, T, T>(state_.get(), target.state(), offset, operand);
  }
  /// Stores `value`, and gives the old one.
  template <atomic_operand T>
  [[nodiscard]] auto atomic_swap(const remote_memory& target, std::size_t offset, T value) noexcept {
    return detail::atomic_op<atomic::swap, T, T>(state_.get(), target.state(), offset, value);
  }
  /// Stores `desired` if the value equals `expected`, and gives the old value either way.
  template <atomic_operand T>
  [[nodiscard]] auto atomic_compare_swap(const remote_memory& target, std::size_t offset, T expected,
                                         T desired) noexcept {
    return detail::atomic_op<atomic::compare_swap, T, T>(state_.get(), target.state(), offset, desired,
                                                         expected);
  }

  /// @}
  /// @name Ordering and closing
  /// @{

  /// Waits until earlier puts and atomics have taken effect, and earlier sends have left.
  task<> flush();
  /// Holds back later accesses and sends of every kind until the puts, gets and atomics that were started
  /// before the call have taken effect. It returns at once.
  void fence();

  /// Finishes earlier sends, and waits until the peer's loop holds them all. The peer can read them at
  /// any later time, and then gets errc::closed. What we have not read is dropped.
  ///
  /// It succeeds if either side has closed already. If it fails, is cancelled or takes longer than
  /// `limit`, the endpoint is aborted. Either way the endpoint has ended.
  task<> close(duration limit = std::chrono::seconds(30));
  /// Ends the connection now. Our operations fail with errc::aborted, and the peer's with errc::peer_lost.
  void abort() noexcept {
    if (state_) state_->abort();
  }
  /// Waits until the connection ends, and gives the reason. Cancelling it is harmless.
  task<std::error_code> closed();
  /// Why the connection has ended; zero while it is open.
  [[nodiscard]] std::error_code error() const noexcept {
    return (state_ ? state_->state() : detail::status(errc::invalid_handle)).code();
  }

  /// @}
  /// @name Diagnosis
  /// @{

  /// The peer's host and port if the connection began over TCP, and otherwise its process.
  [[nodiscard]] const std::string& peer_name() const { return state().label(); }
  /// The address of the peer's worker; empty for a connection made through a listener.
  [[nodiscard]] const address& peer_address() const { return state().peer_address; }
  /// The transports in use, such as "posix/memory" or "tcp/eth0". The first carries the messages.
  [[nodiscard]] const std::vector<std::string>& transports() const { return state().path().transports; }
  /// Traffic so far. On a worker with many peers, it leaves out tags from a plain peer or under shared fate.
  [[nodiscard]] endpoint_counters counters() const;
  /// UCX's description of the lanes and protocols.
  [[nodiscard]] std::string to_string() const;
  /// UCX's handle; null once the connection has ended.
  [[nodiscard]] ucp_ep_h native_handle() const noexcept { return state_ ? state_->native() : nullptr; }

  /// @}

  /// @cond
  explicit endpoint(detail::ref<detail::connection> state) noexcept : state_(std::move(state)) {}
  [[nodiscard]] detail::connection& state() const {
    if (!state_) detail::raise(errc::invalid_handle, "endpoint");
    return *state_.get();
  }
  /// @endcond

 private:
  friend class tag_receiver<endpoint>;
  [[nodiscard]] detail::tag_query tag_query(tag_t tag, tag_t mask) const noexcept {
    return {state_ ? state_->worker : nullptr, state_.get(), tag, mask};
  }

  template <class Block, class Blocks>
  task<> move_blocks(Blocks&& blocks, std::optional<tag_t> tag) {
    return detail::access_range<Block>(detail::ref<detail::peer_link>(state_.get()),
                                       std::views::all(std::forward<Blocks>(blocks)), tag);
  }

  detail::handle_ref<detail::connection> state_;
};

}  // namespace coucx
