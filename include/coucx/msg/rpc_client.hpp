#pragma once

#include "coucx/msg/detail/rpc_calls.hpp"
#include "coucx/msg/rpc_wire.hpp"

namespace coucx {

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
  [[nodiscard]] auto call(method_id method, const const_buffer& request) noexcept {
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
