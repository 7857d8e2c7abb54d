#pragma once

#include <vector>

#include "coucx/msg/detail/rpc_frames.hpp"

namespace coucx::detail {

class rpc_client_state;

/// A call that waits for its reply. Nearly every call joins a batch and is resumed by the client, which takes
/// far less than a `waiter` holds. Everything else goes through a coroutine.
class pending_call : cancellable {
 public:
  pending_call(rpc_client_state* client, method_id method, const const_buffer& request) noexcept
      : client_(client), request_(request), method_(method) {}
  pending_call(pending_call&& other) noexcept : pending_call(other.client_, other.method_, other.request_) {}
  [[gnu::always_inline]] virtual ~pending_call() {
    if (id_ != 0) [[unlikely]]
      abandon();
  }

  bool start(std::coroutine_handle<> caller, cancel_scope& scope);

 protected:
  [[nodiscard]] status final_status() {
    if (failure_) [[unlikely]]
      return failure_->why;
    return rest_ ? rest_.await_resume() : status();
  }
  [[noreturn]] void throw_failure(status why) const;

  message reply_;

 private:
  friend class rpc_client_state;
  struct slow_send;

  /// Resumes the caller once the loop has had a turn. It allocates nothing, since it may report a shortage.
  struct failure_report final : job {
    failure_report(rpc_client_state* client, status outcome, std::coroutine_handle<> caller) noexcept;

    ref<rpc_client_state> kept;
    status why;
  };

  bool start_slowly(std::coroutine_handle<> caller, cancel_scope& scope);
  task<status> send_and_wait(ref<rpc_client_state> client);
  void cancel() noexcept override;
  void abandon() noexcept;
  void answer(status outcome) noexcept;

  rpc_client_state* client_;
  const_buffer request_;
  method_id method_;
  std::uint64_t id_ = 0;  // Zero unless the client lists the call.
  task<status> rest_;     // It keeps the client alive.

  std::optional<failure_report> failure_;
  // These are set when the call is listed: `slow_` if there is a `rest_` then, and otherwise the other two.
  void* caller_;
  cancel_scope* scope_;
  slow_send* slow_;
};

/// It waits for replies as a job, not a coroutine, and so may resume the callers itself: they can destroy it.
class rpc_client_state final : public counted, message_waiter {
 public:
  rpc_client_state(endpoint& peer, const rpc_options& options);
  ~rpc_client_state() override { entry_.leave(); }
  void drop_handle() noexcept;

 private:
  friend class pending_call;

  [[nodiscard]] pending_call*& slot(std::uint64_t id) noexcept { return table_[id & mask_]; }
  /// The id for the next call.
  [[nodiscard, gnu::always_inline]] std::uint64_t free_id() {
    const std::uint64_t id = last_id_ + 1;
    return 2 * listed_ < mask_ && slot(id) == nullptr ? id : search_free_id();
  }
  void enlist(pending_call& call, std::uint64_t id) noexcept {
    ++listed_;
    slot(id) = &call;
    call.id_ = last_id_ = id;
  }
  void delist(pending_call& call) noexcept {
    slot(std::exchange(call.id_, 0)) = nullptr;
    --listed_;
  }
  [[nodiscard]] std::uint64_t search_free_id();
  void fail_all(status why) noexcept;
  /// Waits for the next reply.
  void begin() noexcept override;
  void run() override;
  void deliver(message&& reply);
  bool await_batch(const std::byte*& data, std::size_t& size) noexcept;
  void cancel_handler(std::uint64_t id);
  [[nodiscard]] std::string_view name() const noexcept override { return "rpc replies"; }

  ref<peer_link> endpoint_;
  channel calls_;
  channel cancellations_;
  channel_state& channel_;  // Of `calls_`. The endpoint owns it.
  cancel_scope scope_;
  status ended_;
  std::vector<pending_call*> table_{nullptr,
                                    nullptr};  // By the low bits of the id; a taken slot's id is skipped.
  std::uint64_t mask_ = 1;
  std::size_t listed_ = 0;
  std::uint64_t last_id_ = 0;
  task_group tasks_;
};

[[gnu::always_inline]] inline bool pending_call::start(std::coroutine_handle<> caller, cancel_scope& scope) {
  rpc_client_state* client = client_;
  if (scope.requested || client == nullptr || client->ended_.failed()) [[unlikely]]
    return start_slowly(caller, scope);
  client->endpoint_->check_thread();
  const std::uint64_t id = client->free_id();
  channel_sender& sender = client->channel_.sender;
  if (!try_send(sender, {id, method_}, request_)) [[unlikely]]
    return start_slowly(caller, scope);
  client->enlist(*this, id);
  caller_ = caller.address();
  scope_ = &scope;
  scope.target = this;
  // Half of the calls in flight make a batch, and the server answers it while we prepare the other half.
  constexpr std::size_t least_batch = 8;
  const std::size_t batched = ++sender.calls_in_batch;
  if (batched >= least_batch && 2 * batched >= client->listed_) [[unlikely]]
    sender.keep_peer_busy();
  return true;
}

template <class Reply>
class [[nodiscard]] call_op final : public pending_call, public awaitable<call_op<Reply>> {
  static constexpr bool as_bytes = std::is_same_v<Reply, message>;

 public:
  using pending_call::pending_call;

  [[gnu::always_inline]] Reply await_resume() {
    if (const status fault = checked_status(); fault.failed()) [[unlikely]]
      throw_failure(fault);
    return value();
  }

  result<Reply> outcome() {
    if (const status fault = checked_status(); fault.failed()) [[unlikely]]
      return fault.code();
    return {std::in_place, value()};
  }

 private:
  [[gnu::always_inline]] status checked_status() {
    const status outcome = final_status();
    return as_bytes || outcome.failed() || reply_.size() == sizeof(Reply) ? outcome : errc::malformed;
  }

  Reply value() {
    if constexpr (as_bytes) {
      return std::move(reply_);
    } else {
      return reply_.template as<Reply>();
    }
  }
};

template <class T>
concept reply_type = std::same_as<T, message> || plain_data<T>;

}  // namespace coucx::detail
