#pragma once

#include <memory>
#include <unordered_map>

#include "coucx/coro/event.hpp"
#include "coucx/msg/detail/rpc_handlers.hpp"
#include "coucx/msg/rpc_wire.hpp"
#include "coucx/net/acceptor.hpp"

namespace coucx {

/// A set of coroutine handlers, offered to any number of connections on one thread.
/// It must outlive every serve().
/// @ingroup messaging
class rpc_server {
 public:
  /// Has no methods yet.
  explicit rpc_server(const rpc_options& options = {});

  /// Has `handler` answer calls to `method`. Throws errc::invalid_argument if the method has one.
  ///
  /// The handler takes a coucx::message, or else a trivially copyable `Request`, and returns a task. The
  /// task's value is the reply: void, a trivially copyable object, or anything that converts to const_buffer,
  /// such as a string, a vector or a message. It is kept until it has been sent.
  template <class Request = message, detail::handler_for<Request> Handler>
  void handle(method_id method, Handler handler) {
    add(method, std::make_unique<detail::typed_method<Request, Handler>>(std::move(handler)));
  }

  /// Serves `peer` until its client goes away in good order, or shutdown() has drained the handlers.
  /// Throws if the connection fails. Either way, and when cancelled, no handler outlives it.
  task<> serve(endpoint& peer);

  /// Serves every client of `clients` until shutdown(), then closes their connections.
  /// A connection that fails goes to the log sink and disturbs no other.
  task<> serve(acceptor& clients);

  /// Starts no more handlers. Each serve() ends once those that are running have replied; calls that were
  /// not started fail with errc::closed.
  void shutdown() noexcept { stopping_.set(); }

 private:
  void add(method_id method, std::unique_ptr<detail::rpc_method> handler);
  void start_call(detail::rpc_session& session, message&& request);
  void start_calls(detail::rpc_session& session, message first);
  task<> read_calls(detail::rpc_session& session);
  task<> serve_until_drained(detail::rpc_session& session);
  task<> serve_and_close(endpoint peer);
  task<> accept_clients(acceptor& clients, task_group& connections);
  task<> accept_until_shutdown(acceptor& clients, task_group& connections);

  rpc_options options_;
  std::unordered_map<method_id, std::unique_ptr<detail::rpc_method>> methods_;
  event stopping_;
};

}  // namespace coucx
