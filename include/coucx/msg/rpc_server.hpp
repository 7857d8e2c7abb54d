#pragma once

#include <memory>
#include <set>
#include <unordered_map>

#include "coucx/coro/event.hpp"
#include "coucx/msg/rpc_wire.hpp"
#include "coucx/net/acceptor.hpp"

namespace coucx {
namespace detail {

/// A handler that has suspended, and that the client may therefore cancel.
struct suspended_handler : list_hook<suspended_handler> {
  std::uint64_t call = 0;
  cancellable* target = nullptr;
};

/// The server's side of one connection.
struct rpc_session {
  /// Counts a call against the limit until its reply has been sent.
  class admission {
   public:
    explicit admission(rpc_session& session) noexcept : session_(session) { ++session.running; }
    admission(const admission&) = delete;
    admission& operator=(const admission&) = delete;
    ~admission() {
      --session_.running;
      session_.vacancy.notify_all();
    }

   private:
    rpc_session& session_;
  };

  rpc_session(endpoint& peer, const rpc_options& options);
  /// Sends an error reply. `failure` is what a handler threw, or null.
  task<> send_error(std::uint64_t call, errc code, std::exception_ptr failure);
  /// Sends a reply that did not fit the batch.
  task<> send_reply(std::uint64_t call, const_buffer payload);

  channel calls;
  channel cancellations;
  channel_sender& sender;
  std::size_t running = 0;
  bool ending = false;  // Calls that fail from now on are not answered: the client is about to see the end.
  wait_list vacancy;
  list<suspended_handler, suspended_handler> suspended;
  std::uint64_t last_started = 0;
  std::set<std::uint64_t> cancelled_early;
  task_group handlers;
};

template <operation Op>
class handler_op final : public scoped_op<handler_op<Op>, Op>, suspended_handler {
 public:
  handler_op(rpc_session& session, std::uint64_t id, Op&& op)
      : scoped_op<handler_op, Op>(std::move(op)), session_(&session) {
    call = id;
  }
  void on_suspend() noexcept {
    target = this;
    session_->suspended.push_back(*this);
  }
  void on_resume() noexcept { unlink(); }

 private:
  rpc_session* session_;
};

class rpc_method {
 public:
  virtual ~rpc_method() = default;
  virtual task_group::child run(rpc_session& session, std::uint64_t call, message request) = 0;
};

template <class T>
concept reply_value = std::is_void_v<T> || std::convertible_to<const T&, const_buffer> || plain_data<T>;

template <class Handler, class Request>
concept handler_for =
    std::invocable<Handler&, Request> && operation<std::invoke_result_t<Handler&, Request>> &&
    reply_value<value_of<std::invoke_result_t<Handler&, Request>>>;

template <class Request, class Handler>
class typed_method final : public rpc_method {
 public:
  explicit typed_method(Handler handler) : handler_(std::move(handler)) {}

  task_group::child run(rpc_session& session, std::uint64_t call, message request) override {
    const rpc_session::admission admitted(session);
    std::exception_ptr failure;
    try {
      auto argument = decode(request);  // Named, so that a handler may take it by reference.
      if constexpr (std::is_void_v<value_of<std::invoke_result_t<Handler&, Request>>>) {
        co_await handler_op(session, call, handler_(std::move(argument)));
        if (!try_send(session.sender, {call, 0}, {})) co_await session.send_reply(call, {});
      } else {
        const auto reply = co_await handler_op(session, call, handler_(std::move(argument)));
        if (!try_send(session.sender, {call, 0}, encode(reply)))
          co_await session.send_reply(call, encode(reply));
      }
      co_return;
    } catch (...) {
      failure = std::current_exception();
    }
    co_await session.send_error(call, errc::handler_failed, failure);
  }

 private:
  static Request decode(message& request) {
    if constexpr (std::is_same_v<Request, message>) {
      return std::move(request);
    } else {
      return request.as<Request>();
    }
  }

  template <class Reply>
  static const_buffer encode(const Reply& reply) noexcept {
    if constexpr (std::convertible_to<const Reply&, const_buffer>) {
      return reply;
    } else {
      return bytes_of(reply);
    }
  }

  Handler handler_;
};

}  // namespace detail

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
