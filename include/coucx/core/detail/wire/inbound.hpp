#pragma once

#include <new>
#include <span>

#include "coucx/base/detail/recycler.hpp"
#include "coucx/core/detail/wire/control.hpp"
#include "coucx/core/detail/wire/credit.hpp"
#include "coucx/core/detail/wire/kept_descriptors.hpp"
#include "coucx/core/detail/wire/requester.hpp"

namespace coucx::detail {

/// An active message as UCX's handler sees it. The header, and unless `keepable` the payload, is valid
/// only during the call.
struct arrival {
  am_id id;
  const_buffer header;
  void* data;
  std::size_t size;
  bool keepable;
  bool rendezvous;
  ucp_ep_h reply_to;
  std::uint32_t offer = 0;  // Unless it is zero, the payload can be pulled from the sender's link.

  /// Whether an `inbound` made from this keeps UCX's descriptor. A short message is copied instead, since
  /// over RDMA a descriptor is a whole pinned segment. A tag in the header does not count as length.
  [[nodiscard]] bool kept() const noexcept {
    return rendezvous || (keepable && size + header.size() > short_message + sizeof(tag_t) && size > 0);
  }

  /// What the handler returns if an `inbound` was made, or if not. A rendezvous's sender gets the latter.
  [[nodiscard]] ucs_status_t verdict_if_stored() const noexcept { return kept() ? UCS_INPROGRESS : UCS_OK; }
  [[nodiscard]] ucs_status_t verdict_if_dropped() const noexcept {
    return rendezvous ? UCS_ERR_NO_MEMORY : UCS_OK;
  }
};

/// A received active message, with its header and any copied payload behind it in one block.
class inbound final : public counted, public list_hook<inbound> {
 public:
  enum class stage : std::uint8_t {
    complete,   // The payload is here.
    announced,  // It waits at the sender, for a rendezvous. One of UCX's own tags may wait in UCX instead.
    fetching,
    gone,  // It went into the user's buffer, or could not be fetched.
  };

  /// If the result holds UCX's descriptor, it must not be dropped before the handler has returned.
  [[nodiscard, gnu::always_inline]] static ref<inbound> make(kept_descriptors& home, const arrival& message) {
    const std::size_t copied = message.kept() ? 0 : message.size;
    const std::size_t extra = copied + message.header.size();
    void* memory = extra <= small ? recycler::allocate(sizeof(inbound) + small)
                                  : recycler::allocate(sizeof(inbound) + extra);
    ref made(new (memory) inbound(home, message, copied));
    if (message.kept()) ++home.count;
    auto* tail = static_cast<std::byte*>(memory) + sizeof(inbound);
    copy_host(tail, static_cast<const std::byte*>(message.data), copied);
    if (message.header.size() != 0) copy_host(tail + copied, message.header.data(), message.header.size());
    return made;
  }

  /// Up to this many copied bytes, all blocks have one size, which is quicker to allocate.
  static constexpr std::size_t small = 112;

  [[nodiscard]] std::span<const std::byte> header() const noexcept {
    return {reinterpret_cast<const std::byte*>(this + 1) + copied_size_, header_size_};
  }

  /// What it is charged while it is unread.
  [[nodiscard]] std::int64_t cost(const std::size_t& eager_below = rendezvous_threshold) const noexcept {
    return message_cost(size, header_size_, eager_below);
  }

  /// For one of UCX's own tags that is announced: whether its payload waits at the sender, not in UCX.
  [[nodiscard]] bool is_with_sender() const noexcept;
  /// Starts bringing an announced payload into storage of its own, and posts `then` when that ends.
  void fetch(requester& from, job& then) noexcept;
  /// Stops `then` from being posted.
  void disown() noexcept {
    after_fetch_ = nullptr;
    if (now == stage::fetching)
      worker_pin = {};  // The fetch may end inside UCX, where the worker must not go.
  }
  /// Replaces the payload with `storage`, whose first `length` bytes count.
  void assign(block storage, std::size_t length) noexcept;
  /// Has UCX receive an announced payload. `param` must come from transfer::prepare().
  [[nodiscard]] ucs_status_ptr_t receive_into(void* start, std::size_t count,
                                              ucp_request_param_t& param) noexcept;
  /// Tells UCX to skip an announced payload, which has been pulled.
  void skip_payload() noexcept;
  /// Gives up UCX's descriptor, if it has one.
  [[nodiscard]] void* take_descriptor() noexcept;

  const std::byte* data;
  std::size_t size;
  am_id id;
  stage now;
  status failure;  // Why a fetch left it gone.
  std::uint32_t offer;
  ucp_ep_h reply_to;
  /// Set when the message is handed out. Until then the worker owns the message instead.
  ref<requester> worker_pin;
  ref<counted> loan;  // Set if `data` is the sender's own memory, which goes back with this.

 private:
  class fetcher;
  class puller;

  [[gnu::always_inline]] inbound(kept_descriptors& home, const arrival& message, std::size_t copied) noexcept
      : data(static_cast<const std::byte*>(message.kept() ? message.data : this + 1)),
        size(message.size),
        id(message.id),
        now(message.rendezvous ? stage::announced : stage::complete),
        offer(message.offer),
        reply_to(message.reply_to),
        home_(home),
        descriptor_(message.kept() ? message.data : nullptr),
        header_size_(static_cast<std::uint32_t>(message.header.size())),
        copied_size_(static_cast<std::uint32_t>(copied)) {}
  ~inbound() override = default;
  void destroy() noexcept override;
  void release_descriptor() noexcept;
  void end_fetch(requester& from, status outcome) noexcept;

  kept_descriptors& home_;
  void* descriptor_;
  job* after_fetch_ = nullptr;
  block storage_;
  fork_mark origin_;
  std::uint32_t header_size_;
  std::uint32_t copied_size_;
};

/// A queue that owns its messages.
class inbound_queue : public list<inbound, inbound> {
 public:
  inbound_queue() = default;
  ~inbound_queue() { clear(); }

  void push(ref<inbound> message) noexcept { push_back(*message.release()); }
  [[nodiscard]] static ref<inbound> take(inbound& message) noexcept {
    message.unlink();
    return ref<inbound>::adopt(&message);
  }
  void clear() noexcept {
    while (!empty()) take(front())->disown();
  }
};

}  // namespace coucx::detail
