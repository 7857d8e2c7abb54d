#pragma once

#include <ucp/api/ucp.h>

#include <string>

#include "coucx/base/detail/ref.hpp"
#include "coucx/core/detail/memory/region.hpp"
#include "coucx/core/detail/ucx/status.hpp"
#include "coucx/coro/detail/wait_list.hpp"
#include "coucx/coro/operation.hpp"
#include "coucx/io/detail/reactor.hpp"

namespace coucx::detail {

class requester;

/// A UCX request in flight. Its requester lists it, because after a failure UCX may never call back.
class transfer : public list_hook<transfer> {
 public:
  /// Called once, when UCX can no longer touch the memory.
  virtual void done(status outcome) noexcept = 0;

  enum class memory : std::uint8_t { none, own, users };
  /// Whose memory UCX is using.
  [[nodiscard]] virtual memory uses() const noexcept { return memory::own; }
  /// Cancels the await behind this transfer, if there is one.
  virtual void interrupt() noexcept {}
  /// What is being awaited; empty if nothing is.
  [[nodiscard]] virtual std::string_view awaited_as() const noexcept { return {}; }

  /// Takes what a UCP call returned. Unless it is a request, calls `done` before returning.
  void track(requester& owner, ucs_status_ptr_t returned) noexcept;
  /// For UCX's callback, which may run before the call returns.
  void complete(void* native, ucs_status_t code) noexcept;
  /// Switches the callback off. UCX must be unable to reach the memory by now.
  void abandon(status why) noexcept;

  static void on_sent(void* native, ucs_status_t code, void* self) noexcept {
    static_cast<transfer*>(self)->complete(native, code);
  }
  static void on_fetched(void* native, ucs_status_t code, std::size_t /*size*/, void* self) noexcept {
    on_sent(native, code, self);
  }

  /// UCX reads only the fields that the mask names, so the rest stays uninitialised.
  [[gnu::always_inline]] static void prepare(ucp_request_param_t& param, void* user_data) noexcept {
    param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    param.user_data = user_data;
  }
  void prepare(ucp_request_param_t& param) noexcept {
    prepare(param, this);
    param.cb.send = on_sent;
  }
  /// Describes `bytes`, which may go by rendezvous, and keeps their registration.
  void use_memory(ucp_request_param_t& param, const_buffer bytes) noexcept;
  void pin_memory(const const_buffer& bytes) noexcept { memory_ = region::pin_of(bytes.registration()); }

 protected:
  explicit transfer(requester* owner) noexcept : owner_(owner) {}
  virtual ~transfer() = default;

  requester* owner_;
  void* native_ = nullptr;

 private:
  friend class requester;
  region::pin memory_;
};

/// A worker or an endpoint, as its transfers see it.
class requester : public counted {
 public:
  /// Turns UCX's status into ours. A transport failure also marks the requester as failed.
  virtual status explain(ucs_status_t code) noexcept = 0;
  /// Ends every transfer before returning. Not for use inside a UCX callback.
  virtual void abort() noexcept = 0;

  /// Keeps a registration for as long as UCX's worker, which may yet clean up an abandoned request.
  virtual void keep_registration(region::pin memory) noexcept = 0;

  /// Has the worker polled.
  void touch() const noexcept {
    if (poller != nullptr) loop->activate(*poller);
  }

  /// See reactor::linger().
  template <std::predicate Done>
  [[nodiscard, gnu::always_inline]] bool linger(Done done) const noexcept {
    return poller != nullptr && loop->linger(*poller, [this] { return poller->poll(); }, done);
  }

  void check_thread() const noexcept {
#ifndef NDEBUG
    if (state.ok() && !loop->owned_by_caller()) wrong_thread();
#endif
  }

  /// Whether memory of this size needs no more than describe_memory().
  [[nodiscard]] bool takes_as_is(std::size_t size) const noexcept { return size < self_registered; }
  /// Adds the memory type and the registration, if the buffer has them.
  [[gnu::always_inline]] void describe_memory(ucp_request_param_t& param,
                                              const const_buffer& bytes) const noexcept {
    if (!bytes.ordinary()) [[unlikely]]
      describe_special(param, bytes);
  }

  /// Hands transfers that own their memory to `heir`, and tells whether the rest leave the user's alone.
  bool hand_transfers_to(requester& heir) noexcept;
  void abandon_transfers() noexcept;
  /// Adds the name of each transfer that is being awaited.
  void list_transfers(std::vector<std::string_view>& names) const;

  status state;                 // Why it is no longer usable.
  bool inbox_readable = false;  // What arrived before that may still be received.
  reactor* loop = nullptr;
  source* poller = nullptr;  // Null once the worker has halted.
  context_state* context = nullptr;
  std::size_t self_registered = SIZE_MAX;  // The context's, one load nearer.
  std::string label;
  list<transfer, transfer> transfers;
  std::int64_t queued_control = 0;  // The cost of control messages that UCX has yet to send.
  wait_list changed;                // A transfer has ended, or the state has changed.

 private:
  [[noreturn]] static void wrong_thread() noexcept;
  void describe_special(ucp_request_param_t& param, const_buffer bytes) const noexcept;
};

}  // namespace coucx::detail
