#pragma once

#include <array>
#include <vector>

#include "coucx/core/detail/memory/mapping_cache.hpp"
#include "coucx/core/detail/wire/attachment.hpp"
#include "coucx/core/detail/wire/early_headers.hpp"
#include "coucx/core/detail/wire/long_accesses.hpp"
#include "coucx/core/detail/wire/offer.hpp"
#include "coucx/core/detail/wire/sending_link.hpp"
#include "coucx/core/detail/wire/stream_inbox.hpp"
#include "coucx/core/detail/wire/tag_inbox.hpp"
#include "coucx/core/detail/wire/window.hpp"

namespace coucx::detail {

/// Adds the incoming half: it routes what arrives, holds it until it is read, and returns the credit for it.
/// Operations, channels and RPC see a connection only as this.
class peer_link : public sending_link {
 public:
  /// Waits until earlier accesses have taken effect, and earlier sends have left. Of the senders that are
  /// still queueing, it waits for those of `only`, or else for all.
  virtual task<status> flush(flow* only) = 0;
  /// Whether a fence is waiting for earlier accesses.
  [[nodiscard]] bool fenced() const noexcept { return open_fences_ != 0; }
  /// Makes `senders` wait for the fences so far. A flow that has just been made needs this.
  virtual void hold_back(flow& senders) = 0;

  /// Runs inside UCX's handler, and gives what that must return.
  [[gnu::always_inline]] ucs_status_t receive(const arrival& message) {
    if (deaf_) [[unlikely]]
      return message.verdict_if_dropped();
    if (message.id >= control_am_id && message.id < first_channel_am_id) [[unlikely]]
      return receive_reserved({message.id, message.header, message.data, message.size, message.keepable,
                               message.rendezvous, nullptr, message.offer});
    // Whatever can throw comes first: a message that holds UCX's descriptor must not be dropped in here.
    if (am_sink* sink = message.id > max_am_id ? sink_for(message.id) : nullptr) {
      sink->on_message(inbound::make(worker->descriptors, message));
    } else {
      am_queue& into = queue(message.id);
      enqueue(into, inbound::make(worker->descriptors, message));
    }
    return message.verdict_if_stored();
  }
  void receive(ref<inbound> message);

  /// Returns credit for what the user has taken.
  [[gnu::always_inline]] void consumed(family which, std::int64_t cost) noexcept {
    if (const auto credit = incoming(which).consumed(cost); credit != 0) [[unlikely]]
      return_credit(which, credit);
  }
  /// Counts a tagged message that a receive has matched, and returns the sender's credit for it.
  [[gnu::always_inline]] void tag_taken(std::size_t size) noexcept {
    count_received(size);
    consumed(family::tag, message_cost(size, 0, peer_eager_below_));
    if (deaf_) [[unlikely]]
      on_late_read();
  }
  /// Whether a tag of that size may have come without a rendezvous.
  [[nodiscard]] bool sends_eagerly(std::size_t size) const noexcept { return size < peer_eager_below_; }
  /// The offer that came ahead of a rendezvous of that size, or zero.
  [[nodiscard]] std::uint32_t take_offer(std::size_t size) noexcept {
    return size > paced_above ? std::exchange(next_offer_, 0) : 0;
  }
  /// The most unread data of one family. A coucx peer stays below it.
  [[nodiscard]] std::int64_t cap() const noexcept { return cap_; }

  /// Takes the next piece of stream data from UCX, if there is one, and queues it unless `use` returns true.
  template <std::predicate<const_buffer> Use>
  [[gnu::always_inline]] bool take_stream_piece(Use use) noexcept {
    std::size_t size = 0;
    void* data = ucp_stream_recv_data_nb(native_, &size);
    if (!UCS_PTR_IS_PTR(data)) return false;
    charge(incoming(family::stream), static_cast<std::int64_t>(size));
    const bool used = use({data, size});
    if (!used) queue_stream_piece({data, size});
    ucp_stream_data_release(native_, data);
    consumed(family::stream, used ? static_cast<std::int64_t>(size) : stream.take_consumed());
    return true;
  }
  bool take_stream_piece() noexcept {
    return take_stream_piece([](const const_buffer& /*piece*/) { return false; });
  }
  void drain_stream() noexcept;

  [[nodiscard]] am_queue* find_queue(am_id id) const noexcept { return queues_.find(id); }
  [[nodiscard]] am_queue& queue(am_id id) {
    am_queue* found = queues_.find(id);
    return found != nullptr ? *found : add_queue(id);
  }
  [[gnu::always_inline]] void am_taken(const inbound& message) noexcept final {
    count_received(message.size);
    consumed(family::am, message.cost(peer_eager_below_));
    if (deaf_) [[unlikely]]
      on_late_read();
  }
  [[nodiscard]] bool has_sink(am_id id) const noexcept { return sink_for(id) != nullptr; }
  /// Routes a channel id that has none to `sink`, starting with what has already arrived.
  void set_sink(am_id id, ref<am_sink> sink);

  /// Drops what is unread. It is for a connection that has failed.
  void discard_inbox() noexcept;

  stream_inbox stream{*this};
  tag_inbox tags{*worker};                  // Used on a network worker only.
  list<queued_tag, peer_link> unread_tags;  // In whichever inbox.
  list<attachment, attachment> attachments;
  inflow_table inflows;
  mapping_cache mappings;
  long_accesses accesses;
  std::int64_t held_for_lists = 0;  // The cost of the peer's lists that we are serving.
  tag_buckets<offer> offers;
  std::uint32_t last_offer = 0;

 protected:
  peer_link(polled_worker& parent, bool coucx_peer);

  /// Takes every well-formed frame but those about credit, headers and flows. It runs inside UCX's handler.
  virtual void on_control(const control_frame& frame, const_buffer payload) noexcept = 0;
  /// A message was read after the end.
  virtual void on_late_read() noexcept = 0;

  /// What to grant each family in the greeting.
  [[nodiscard]] std::uint64_t opening_grant() const noexcept { return windows_.front().opening_grant(); }
  void stop_receiving() noexcept { deaf_ = true; }
  /// Serves the receivers that wait, as far as that can be done, and fails the rest.
  void end_receivers() noexcept;
  /// Frees the queues and sinks, which must happen while the worker is alive.
  void destroy_inbox() noexcept;
  [[nodiscard]] bool has_unread() const noexcept;
  void list_receivers(std::vector<std::string_view>& names) const;

  std::uint32_t open_fences_ = 0;
  std::size_t peer_eager_below_ = rendezvous_threshold;

 private:
  [[nodiscard]] window& incoming(family which) noexcept { return windows_[static_cast<std::size_t>(which)]; }
  [[nodiscard]] am_sink* sink_for(am_id id) const noexcept {
    const std::size_t index = id - first_channel_am_id;  // Wraps around for the user's ids.
    return index < sinks_.size() ? sinks_[index].get() : nullptr;
  }
  [[gnu::always_inline]] void charge(window& unread, std::int64_t cost) noexcept {
    if (unread.arrived(cost, cap())) [[likely]]
      return;
    stop_receiving();
    fail(errc::overflow);
  }
  [[gnu::always_inline]] void enqueue(am_queue& into, ref<inbound> message) noexcept {
    charge(message->id <= max_am_id ? incoming(family::am) : unopened_channels_,
           message->cost(peer_eager_below_));
    into.push(std::move(message));
  }
  void run_out_of_memory() noexcept final;
  am_queue& add_queue(am_id id);
  void queue_stream_piece(const const_buffer& piece) noexcept;
  void return_credit(family which, std::uint64_t credit) noexcept;
  [[nodiscard]] tag_inbox* inbox_for_tag(const_buffer header, std::size_t size) noexcept;
  void hurry_credit() noexcept;
  ucs_status_t receive_reserved(arrival message);
  void receive_control(const_buffer header, const_buffer payload) noexcept;

  bool deaf_ = false;
  std::uint32_t next_offer_ = 0;
  const std::int64_t cap_;
  std::array<window, family_count> windows_;
  window unopened_channels_;
  early_headers early_headers_;
  am_inbox queues_;
  std::vector<ref<am_sink>> sinks_;
};

}  // namespace coucx::detail
