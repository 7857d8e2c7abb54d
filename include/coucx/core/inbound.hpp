#pragma once

#include <span>

#include "coucx/base/recycler.hpp"
#include "coucx/core/control.hpp"
#include "coucx/core/request.hpp"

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

  /// Whether an `inbound` made from this keeps UCX's descriptor.
  [[nodiscard]] bool kept() const noexcept { return rendezvous || (keepable && size > 0); }
};

/// A received active message, with its header and any copied payload behind it in one block.
class inbound final : public counted, public list_hook<inbound> {
 public:
  enum class stage : std::uint8_t {
    complete,   // The payload is here.
    announced,  // It waits at the sender, for a rendezvous.
    fetching,
    gone,  // It went into the user's buffer, or could not be fetched.
  };

  /// If the result holds UCX's descriptor, it must not be dropped before the handler has returned.
  [[nodiscard]] static ref<inbound> make(ucp_worker_h worker, const arrival& message);

  [[nodiscard]] std::span<const std::byte> header() const noexcept {
    return {reinterpret_cast<const std::byte*>(this + 1) + copied_size_, header_size_};
  }

  /// Starts bringing an announced payload into storage of its own, and posts `then` when that ends.
  void fetch(requester& from, job& then) noexcept;
  /// Stops `then` from being posted.
  void disown() noexcept;
  /// Replaces the payload with `storage`, whose first `length` bytes count.
  void assign(block storage, std::size_t length) noexcept;
  /// Gives up UCX's rendezvous descriptor, for a receive that consumes it.
  [[nodiscard]] void* take_descriptor() noexcept;

  const std::byte* data = nullptr;
  std::size_t size = 0;
  am_id id = 0;
  stage now = stage::complete;
  status failure;  // Why a fetch left it gone.
  ucp_ep_h reply_to = nullptr;
  /// Set when the message is handed out. Until then the worker owns the message instead.
  ref<requester> worker_pin;

 private:
  class fetcher;

  inbound() = default;
  ~inbound() override;
  void destroy() noexcept override;

  ucp_worker_h worker_ = nullptr;
  void* descriptor_ = nullptr;
  fetcher* fetcher_ = nullptr;
  block storage_;
  fork_mark origin_;
  std::uint32_t header_size_ = 0;
  std::uint32_t copied_size_ = 0;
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
