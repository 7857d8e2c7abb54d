#pragma once

#include <vector>

#include "coucx/msg/rpc_wire.hpp"

namespace coucx {
namespace detail {

class rpc_client_state;

/// A call that waits for its reply.
class pending_call : public waiter {
 public:
  pending_call(rpc_client_state* client, method_id method, const_buffer request,
               std::size_t reply_size) noexcept
      : client_(client), request_(request), reply_size_(reply_size), method_(method) {}
  pending_call(pending_call&&) = default;
  ~pending_call() override {
    if (id_ != 0) [[unlikely]]
      abandon();
  }

  static constexpr std::size_t any_size = SIZE_MAX;

  void pin() noexcept;
  void cancel() noexcept override;
  [[nodiscard]] std::string_view name() const noexcept override { return "rpc call"; }

 protected:
  /// Gives an empty task unless sending takes waiting.
  task<status> launch();
  [[noreturn]] void throw_reply() const;

  message reply_;

 private:
  friend class rpc_client_state;
  task<status> send_and_wait();
  void abandon() noexcept;
  void answer(status outcome) noexcept;

  rpc_client_state* client_;
  ref<rpc_client_state> pinned_;
  const_buffer request_;
  std::size_t reply_size_;
  std::uint64_t id_ = 0;  // Zero unless the client lists the call.
  method_id method_;
  bool sent_ = false;
  status early_outcome_ = status::pending();
  wait_list* slow_waiter_ = nullptr;
};

class rpc_client_state final : public counted {
 public:
  rpc_client_state(endpoint& peer, const rpc_options& options);
  void drop_handle() noexcept;

 private:
  friend class pending_call;

  [[nodiscard]] pending_call*& slot(std::uint64_t id) noexcept { return table_[id & (table_.size() - 1)]; }
  void enlist(pending_call& call) {
    if (2 * ++listed_ > table_.size()) [[unlikely]]
      grow();
    while (slot(++last_id_) != nullptr) {
    }
    slot(call.id_ = last_id_) = &call;
  }
  void delist(pending_call& call) noexcept {
    slot(std::exchange(call.id_, 0)) = nullptr;
    --listed_;
  }
  void grow();
  void fail_all(status why) noexcept;
  task<> read_replies();
  task<> send_cancellation(std::uint64_t id);

  ref<endpoint_state> endpoint_;
  channel calls_;
  channel cancellations_;
  channel_sender& sender_;
  status ended_;
  std::vector<pending_call*> table_;  // By the low bits of the id; an id whose slot is taken is skipped.
  std::size_t listed_ = 0;
  std::uint64_t last_id_ = 0;
  task_group tasks_;
};

inline void pending_call::pin() noexcept { pinned_ = ref(client_); }

[[gnu::always_inline]] inline task<status> pending_call::launch() {
  if (client_ == nullptr || client_->ended_.failed()) [[unlikely]] {
    status_ = client_ == nullptr ? errc::invalid_handle : client_->ended_;
    return {};
  }
  client_->endpoint_->check_thread();
  client_->enlist(*this);
  sent_ = try_send(client_->sender_, {id_, method_}, request_);
  if (sent_) [[likely]]
    return {};
  return send_and_wait();
}

template <class Reply>
class call_op final : public basic_op<call_op<Reply>, Reply, pending_call> {
  static constexpr bool as_bytes = std::is_same_v<Reply, message>;

 public:
  call_op(rpc_client_state* client, method_id method, const_buffer request) noexcept
      : basic_op<call_op, Reply, pending_call>(client, method, request,
                                               as_bytes ? pending_call::any_size : sizeof(Reply)) {}

  [[gnu::always_inline]] void begin() {
    if (auto rest = this->launch()) [[unlikely]]
      this->delegate(std::move(rest));
  }

  Reply value() {
    if constexpr (as_bytes) {
      return std::move(this->reply_);
    } else {
      return this->reply_.template as<Reply>();
    }
  }

  [[noreturn]] void throw_failure() const { this->throw_reply(); }
};

template <class T>
concept reply_type = std::same_as<T, message> || plain_data<T>;

}  // namespace detail

/// Calls procedures that the peer's rpc_server offers. Any number of calls may be in flight, and replies
/// come in any order. Destroying the client cancels its calls, and their handlers.
/// @ingroup messaging
class rpc_client {
 public:
  /// No client. Every call fails with errc::invalid_handle.
  rpc_client() = default;
  /// Opens two channels of `peer`.
  explicit rpc_client(endpoint& peer, const rpc_options& options = {})
      : state_(detail::make_ref<detail::rpc_client_state>(peer, options)) {}

  /// Sends `request` to `method`, and gives the reply: a coucx::message, or else a trivially copyable
  /// `Reply`.
  ///
  /// errc::unknown_method, errc::handler_failed with the exception's text, and errc::malformed for a reply
  /// of the wrong size affect this call only. For a deadline, use with_timeout(). Cancelling the call
  /// cancels the handler, and is as harmless as cancelling a channel::send().
  template <detail::reply_type Reply = message>
  [[nodiscard]] auto call(method_id method, const_buffer request) noexcept {
    return detail::call_op<Reply>(state_.get(), method, request);
  }

  /// Likewise for a request that is one trivially copyable object, which must outlive the await.
  template <detail::reply_type Reply = message, detail::plain_data Request>
    requires(!std::convertible_to<const Request&, const_buffer>)
  [[nodiscard]] auto call(method_id method, const Request& request) noexcept {
    return call<Reply>(method, bytes_of(request));
  }

 private:
  detail::handle_ref<detail::rpc_client_state> state_;
};

}  // namespace coucx
