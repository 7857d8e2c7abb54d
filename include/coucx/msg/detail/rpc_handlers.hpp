#pragma once

#include <memory>
#include <set>

#include "coucx/msg/detail/rpc_frames.hpp"

namespace coucx::detail {

class rpc_method;
class running_call;

/// The server's side of one connection.
struct rpc_session {
  rpc_session(endpoint& peer, const rpc_options& options);
  ~rpc_session();
  /// Sends an error reply. `failure` is what a handler threw, or null.
  void refuse(std::uint64_t call, errc code, std::exception_ptr failure) noexcept;
  task<> send_error(std::uint64_t call, errc code, std::exception_ptr failure);
  /// Sends a reply that did not fit the batch.
  task<> send_reply(std::uint64_t call, const_buffer payload);

  /// A call cannot be answered, so its caller must hear of it by the connection's end.
  void run_out_of_memory() const noexcept { calls.state()->endpoint.fail(errc::no_resources); }

  channel calls;
  channel cancellations;
  channel_sender& sender;
  std::size_t running = 0;
  bool ending = false;  // Calls that fail from now on are not answered: the client is about to see the end.
  wait_list vacancy;
  list<running_call> suspended;  // Owned. The client may cancel them.
  tag_buckets<running_call> suspended_by_id;
  std::uint64_t last_started = 0;
  rpc_method* last_method = nullptr;
  method_id last_method_id = 0;
  std::set<std::uint64_t> cancelled_early;
  task_group replies;
};

/// A call that counts against the limit, until its reply has been sent.
class running_call : public recycled, public list_hook<>, public list_hook<running_call> {
 public:
  running_call(rpc_session& server, std::uint64_t call) noexcept : session(server), tag(call) {
    ++session.running;
  }
  running_call(const running_call&) = delete;
  [[gnu::always_inline]] virtual ~running_call() {
    --session.running;
    session.vacancy.notify_all();
  }

  rpc_session& session;
  const std::uint64_t tag;  // Its id.
  cancel_scope scope;
};

class rpc_method {
 public:
  virtual ~rpc_method() = default;
  virtual void start(rpc_session& session, std::uint64_t call, message&& request) noexcept = 0;
};

template <class T>
concept reply_value = std::is_void_v<T> || std::convertible_to<const T&, const_buffer> || plain_data<T>;

template <class Handler, class Request>
concept handler_for =
    std::invocable<Handler&, Request> && operation<std::invoke_result_t<Handler&, Request>> &&
    reply_value<value_of<std::invoke_result_t<Handler&, Request>>>;

/// A call with its handler's operation. One that completes inline needs no frame but the handler's own.
template <class Request, class Handler>
class typed_call final : public running_call, public resumption<typed_call<Request, Handler>> {
  using handling = std::invoke_result_t<Handler&, Request>;
  using owner = std::unique_ptr<typed_call>;

 public:
  [[gnu::always_inline]] typed_call(rpc_session& server, std::uint64_t call, Handler& handler,
                                    message& request)
      : running_call(server, call), argument_(decode(request)), op_(handler(std::move(argument_))) {}

  [[gnu::always_inline]] static void start(owner self) {
    if (self->op_.start(self->handle(), self->scope)) {
      self->session.suspended.push_back(*self);
      self->session.suspended_by_id.add(*self);
      std::ignore = self.release();
    } else {
      answer(std::move(self));
    }
  }

  void resumed() noexcept {
    rpc_session& server = session;
    const std::uint64_t call = tag;
    list_hook<>::unlink();
    list_hook<running_call>::unlink();
    try {
      answer(owner(this));
    } catch (...) {
      server.refuse(call, errc::handler_failed, std::current_exception());
    }
  }

 private:
  [[gnu::always_inline]] static void answer(owner self) {
    auto reply = value_or_monostate(self->op_);
    if (try_send(self->session.sender, {self->tag, 0}, encode(reply))) [[likely]]
      return;
    defer(std::move(self), std::move(reply));
  }

  template <class Reply>
  [[gnu::noinline]] static void defer(owner self, Reply reply) {
    task_group& replies = self->session.replies;
    replies.spawn(answer_later(std::move(self), std::move(reply)));
  }

  /// The reply may be a view of the request, which `self` keeps.
  template <class Reply>
  static task<> answer_later(owner self, Reply reply) try {
    co_await self->session.send_reply(self->tag, encode(reply));
  } catch (const std::bad_alloc&) {
    self->session.run_out_of_memory();
  }

  static Request decode(message& request) {
    if constexpr (std::is_same_v<Request, message>) {
      return std::move(request);
    } else {
      return request.as<Request>();
    }
  }

  template <class Reply>
  static const_buffer encode(const Reply& reply) noexcept {
    if constexpr (std::is_void_v<value_of<handling>>) {
      return {};
    } else if constexpr (std::convertible_to<const Reply&, const_buffer>) {
      return reply;
    } else {
      return bytes_of(reply);
    }
  }

  Request argument_;  // Kept, so that a handler may take it by reference.
  handling op_;
};

template <class Request, class Handler>
class typed_method final : public rpc_method {
 public:
  explicit typed_method(Handler handler) : handler_(std::move(handler)) {}

  void start(rpc_session& session, std::uint64_t call, message&& request) noexcept override {
    using running = typed_call<Request, Handler>;

    try {
      running::start(std::make_unique<running>(session, call, handler_, request));
    } catch (...) {
      session.refuse(call, errc::handler_failed, std::current_exception());
    }
  }

 private:
  Handler handler_;
};

}  // namespace coucx::detail
