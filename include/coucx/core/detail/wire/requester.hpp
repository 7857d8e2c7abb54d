#pragma once

#include <new>
#include <string>

#include "coucx/base/detail/ref.hpp"
#include "coucx/core/detail/wire/transfer.hpp"
#include "coucx/coro/detail/wait_list.hpp"
#include "coucx/io/detail/reactor.hpp"

namespace coucx::detail {

/// A worker or a connection, as its transfers and waiters see it.
class requester : public counted {
 public:
  /// Turns UCX's status into ours. A transport failure also marks the requester as failed.
  virtual status explain(ucs_status_t code) noexcept = 0;
  /// Ends every transfer before returning. Not for use inside a UCX callback.
  virtual void abort() noexcept = 0;
  /// How long a cancelled transfer may go on before that.
  [[nodiscard]] virtual clock::duration cancel_grace() const noexcept {
    return context->options.cancel_grace.get();
  }
  /// Keeps the registration of an abandoned request. Tells whether the request will be freed with it.
  [[nodiscard]] virtual bool keep_registration(region::pin memory, void* request) noexcept = 0;

  /// The one policy for running out of memory. Code that has a caller lets `std::bad_alloc` reach it. Code
  /// that has none, in UCX's callbacks, jobs, cancellations and destructors, allocates inside this: a
  /// shortage then fails this requester with errc::no_resources, and nothing else. Tells whether `action`
  /// completed.
  template <std::invocable Action>
  [[gnu::always_inline]] bool or_fail(Action action) noexcept {
    try {
      action();
      return true;
    } catch (const std::bad_alloc&) {
      run_out_of_memory();
      return false;
    }
  }

  /// Why it is no longer usable.
  [[nodiscard]] status state() const noexcept { return state_; }
  /// After a failure: whether what had arrived may still be received.
  [[nodiscard]] bool inbox_readable() const noexcept { return inbox_readable_; }
  [[nodiscard]] bool receivable() const noexcept { return state_.ok() || inbox_readable_; }
  /// Names the peer in messages.
  [[nodiscard]] const std::string& label() const noexcept { return label_; }
  /// The same for an operation that was given up, with any likely reason why the peer never answered.
  [[nodiscard]] const std::string& label_when_silent() const noexcept {
    return silent_label_.empty() ? label_ : silent_label_;
  }
  /// False once UCX makes no more progress for it.
  [[nodiscard]] bool polled() const noexcept { return poller_ != nullptr; }

  /// Has the worker polled.
  void touch() const noexcept {
    if (polled()) loop->activate(*poller_);
  }

  /// See reactor::linger().
  template <std::predicate Done>
  [[nodiscard, gnu::always_inline]] bool linger(Done done) const noexcept {
    return polled() && loop->linger(*poller_, [this] { return poller_->poll(); }, done);
  }

  void check_thread() const noexcept {
#ifndef NDEBUG
    if (state_.ok() && !loop->owned_by_caller() && !loop->has_ended()) wrong_thread();
#endif
  }

  /// Whether memory of this size needs no more than describe_memory().
  [[nodiscard]] bool takes_as_is(std::size_t size) const noexcept { return size < as_is_below_; }
  /// Adds the memory type and the registration, if the buffer has them.
  [[gnu::always_inline]] void describe_memory(ucp_request_param_t& param,
                                              const const_buffer& bytes) const noexcept {
    if (!bytes.ordinary()) [[unlikely]]
      describe_special(param, bytes);
  }

  /// Whether a rendezvous may be received only into a single plain buffer. For anything else, UCX's old
  /// protocols answer with a size of zero, on which a sender that has the new ones crashes or hangs.
  /// `sender` is null if it is unknown.
  [[nodiscard]] bool needs_plain_room_for(const requester* sender) const noexcept {
    return ucp->settings.new_protocols == 0 && (sender == nullptr || !sender->peer_has_old_protocols_);
  }

  reactor* const loop;
  context_state* const context;
  const transport_context* const ucp;  // The one among the context's that the worker comes from.
  transfer_list transfers;
  wait_list changed;  // Woken when a transfer has ended, or the state has changed.

 protected:
  requester(reactor* driver, context_state* owner, const transport_context* transports) noexcept
      : loop(driver), context(owner), ucp(transports), as_is_below_(transports->self_registered) {}

  /// Safe inside UCX's callbacks.
  virtual void run_out_of_memory() noexcept = 0;

  status state_;
  bool inbox_readable_ = false;
  bool peer_has_old_protocols_ = false;
  source* poller_ = nullptr;
  std::string label_;
  std::string silent_label_;
  std::size_t as_is_below_;

 private:
  [[noreturn]] static void wrong_thread() noexcept;
  void describe_special(ucp_request_param_t& param, const_buffer bytes) const noexcept;
};

}  // namespace coucx::detail
