#pragma once

#include <optional>
#include <string>

#include "coucx/core/address.hpp"
#include "coucx/core/context.hpp"
#include "coucx/core/detail/ops/am_recv.hpp"
#include "coucx/core/tag.hpp"
#include "coucx/io/event_loop.hpp"

namespace coucx {
namespace detail {
class worker_state;
}  // namespace detail

/// How many peers a worker serves.
/// @ingroup handles
enum class sharing : std::uint8_t {
  /// Any number of endpoints. They use the network even on one host, since a process that dies while
  /// writing to a shared-memory queue blocks it for everyone. Shared fate lifts that rule.
  many_peers,
  /// One endpoint, ever. It may use shared memory, and the worker stops when it ends.
  /// Until it has that endpoint or a receive, the peer's sends wait.
  one_peer,
};

/// UCX's unit of progress and tag matching, driven by an event loop on that loop's thread.
///
/// `connect` and `acceptor` choose a worker themselves unless they are given one. Destroying the
/// handle cancels receives made through it; its endpoints keep working.
/// @ingroup handles
class worker : public tag_receiver<worker> {
 public:
  /// Throws errc::no_resources if descriptors or shared memory have run out.
  worker(event_loop& loop, const context& ucx, sharing mode = sharing::many_peers);

  /// What a peer needs to make an endpoint to this worker.
  [[nodiscard]] coucx::address address() const;

  /// Receives the next active message on `id` from any sender, and gives an am_message.
  /// A receive on the sender's endpoint has priority. Cancelling it is harmless.
  [[nodiscard]] auto am_recv(am_id id) noexcept {
    return detail::wait_as<detail::am_recv_waiter>(state_.get(), id, true);
  }
  /// Like am_recv(), but leaves a large payload with the sender, for am_message::fetch().
  [[nodiscard]] auto am_recv_header(am_id id) noexcept {
    return detail::wait_as<detail::am_recv_waiter>(state_.get(), id, false);
  }

  /// Does endpoint::flush() for each of its endpoints.
  task<> flush();
  /// Does endpoint::fence() for each of its endpoints.
  void fence();

  /// Polls UCX once, and tells whether anything happened. The loop does this by itself.
  /// Coroutines that become ready resume when the loop next runs.
  bool progress();
  /// Asks UCX to signal its descriptor on the next event. False means that events are waiting, so
  /// progress() must come first. The loop does this by itself.
  [[nodiscard]] bool arm();
  /// Waits until the loop has next seen something happen on this worker. Cancelling it is harmless.
  task<> wait();

  /// UCX's description of the worker.
  [[nodiscard]] std::string to_string() const;
  /// UCX's handle; null once moved from.
  [[nodiscard]] ucp_worker_h native_handle() const noexcept { return state_ ? state_->native() : nullptr; }

  /// @cond
  [[nodiscard]] detail::worker_state& state() const;
  /// @endcond

 private:
  friend class tag_receiver<worker>;
  [[nodiscard]] detail::tag_query tag_query(tag_t tag, tag_t mask) const noexcept {
    return {state_.get(), nullptr, tag, mask};
  }
  [[nodiscard]] detail::worker_state& running_state(std::string_view operation) const;

  detail::handle_ref<detail::polled_worker> state_;
};

}  // namespace coucx
