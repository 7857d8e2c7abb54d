#include "coucx/msg/rpc_server.hpp"

#include <string>

#include "coucx/base/log.hpp"
#include "coucx/coro/when.hpp"

namespace coucx {
namespace detail {
namespace {

task<> read_cancellations(rpc_session& session) {
  for (;;) {
    const auto next = co_await session.cancellations.recv();
    const auto call = next.as<std::uint64_t>();
    if (call > session.last_started) {
      // Far more than the calls that fit the channel's window.
      constexpr std::size_t max_early = 1 << 20;
      if (session.cancelled_early.size() >= max_early) raise(errc::overflow, "reading cancellations");
      session.cancelled_early.insert(call);
    }
    if (running_call* running = session.suspended_by_id.find(call)) running->scope.request();
  }
}

bool was_cancelled(rpc_session& session, std::uint64_t call) {
  auto& early = session.cancelled_early;
  const bool found = early.contains(call);
  early.erase(early.begin(), early.upper_bound(call));
  return found;
}

task<> refuse_call(rpc_session& session, std::uint64_t call, errc code, std::exception_ptr failure) try {
  const running_call counted(session, call);
  co_await session.send_error(call, code, std::move(failure));
} catch (const std::bad_alloc&) {
  session.run_out_of_memory();
}

task<> until_idle(rpc_session& session) {
  while (session.running > 0) co_await session.vacancy.wait("rpc_server::serve");
}

}  // namespace

rpc_session::rpc_session(endpoint& peer, const rpc_options& options)
    : calls(open_call_channel(peer, options)),
      cancellations(peer, options.channel + 1),
      sender(calls.state()->sender) {}

rpc_session::~rpc_session() {
  while (!suspended.empty()) delete &suspended.front();
  leave_calls(calls, cancellations);
}

void rpc_session::refuse(std::uint64_t call, errc code, std::exception_ptr failure) noexcept {
  if (ending) return;
  calls.state()->endpoint.or_fail([&] { replies.spawn(refuse_call(*this, call, code, std::move(failure))); });
}

task<> rpc_session::send_error(std::uint64_t call, errc code, std::exception_ptr failure) {
  if (ending) co_return;
  std::string text;
  try {
    if (failure) std::rethrow_exception(failure);
  } catch (const std::exception& thrown) {
    text = std::string_view(thrown.what()).substr(0, 1024);
  } catch (...) {
    text = "an exception of unknown type";
  }
  // A reply can only be lost together with the connection, which the reader reports.
  const rpc_header header{call, static_cast<std::uint32_t>(code)};
  const status sent = co_await send_with_header(sender, header, text);
  if (sent == errc::message_too_large) co_await send_with_header(sender, header, {});
}

task<> rpc_session::send_reply(std::uint64_t call, const_buffer payload) {
  const rpc_header header{call, 0};
  const status sent = co_await send_with_header(sender, header, payload);
  if (sent.ok()) co_return;
  co_await send_error(call, sent == errc::message_too_large ? errc::message_too_large : errc::handler_failed,
                      nullptr);
}

}  // namespace detail

rpc_server::rpc_server(const rpc_options& options) : options_(options) {
  if (options.max_concurrent == 0 || options.channel >= max_channel_id) {
    detail::raise(errc::invalid_argument,
                  "making an rpc_server (it needs two channels, and max_concurrent of 1 or more)");
  }
}

void rpc_server::add(method_id method, std::unique_ptr<detail::rpc_method> handler) {
  if (!methods_.try_emplace(method, std::move(handler)).second) {
    detail::raise(errc::invalid_argument, "adding a second handler for method " + std::to_string(method));
  }
}

[[gnu::always_inline]] inline void rpc_server::start_call(detail::rpc_session& session, message&& request) {
  const auto header = request.pop_front<detail::rpc_header>();
  session.last_started = header.call;
  if (!session.cancelled_early.empty() && detail::was_cancelled(session, header.call)) [[unlikely]]
    return;
  if (session.last_method == nullptr || header.code != session.last_method_id) [[unlikely]] {
    const auto found = methods_.find(session.last_method_id = header.code);
    session.last_method = found != methods_.end() ? found->second.get() : nullptr;
  }
  if (session.last_method != nullptr) [[likely]] {
    session.last_method->start(session, header.call, std::move(request));
  } else {
    session.refuse(header.call, errc::unknown_method, nullptr);
  }
}

// Goes on through the batch for as long as nothing stands in the way.
void rpc_server::start_calls(detail::rpc_session& session, message first) {
  const detail::no_lingering starting;
  start_call(session, std::move(first));
  detail::channel_receiver& calls = session.calls.state()->receiver;
  const std::byte* data = nullptr;
  std::size_t size = 0;
  while (session.running < options_.max_concurrent && !stopping_.is_set() &&
         (detail::budget_left -= detail::call_weight) > 0 && calls.next_batched(data, size)) {
    start_call(session, calls.batched(data, size));
  }
  if (calls.at_end_of_batch()) session.sender.keep_peer_busy();
}

task<> rpc_server::read_calls(detail::rpc_session& session) {
  for (;;) {
    while (session.running >= options_.max_concurrent) co_await session.vacancy.wait("rpc_server::serve");
    message request = co_await session.calls.recv();
    if (stopping_.is_set()) co_return;
    start_calls(session, std::move(request));
  }
}

task<> rpc_server::serve_until_drained(detail::rpc_session& session) {
  co_await when_any(stopping_.wait(), read_calls(session));
  co_await detail::until_idle(session);
}

task<> rpc_server::serve(endpoint& peer) {
  detail::rpc_session session(peer, options_);
  const std::string name = peer.peer_name();
  const auto served =
      co_await as_result(when_any(serve_until_drained(session), detail::read_cancellations(session)));
  session.ending = true;
  for (detail::running_call& each : session.suspended) each.scope.request();
  session.replies.cancel();
  co_await shielded(detail::until_idle(session));
  co_await shielded(session.replies.join());
  if (!served && served.error() != errc::closed) throw error(served.error(), "serving calls from " + name);
}

task<> rpc_server::serve_and_close(endpoint peer) {
  try {
    co_await serve(peer);
    co_await peer.close();
  } catch (const error& failure) {
    if (failure.code() == errc::cancelled) throw;
    detail::log(log_level::info, failure.what());
  } catch (const std::bad_alloc&) {
    detail::log(log_level::warning, {"no memory to serve ", peer.peer_name()});
  }
}

task<> rpc_server::accept_clients(acceptor& clients, task_group& connections) {
  for (;;) {
    try {
      for (;;) connections.spawn(serve_and_close(co_await clients.accept()));
    } catch (const std::bad_alloc&) {
      detail::log(log_level::warning, "no memory to serve a client");
    }
    co_await yield();
  }
}

task<> rpc_server::accept_until_shutdown(acceptor& clients, task_group& connections) {
  co_await when_any(stopping_.wait(), accept_clients(clients, connections));
}

task<> rpc_server::serve(acceptor& clients) {
  co_await checkpoint();
  task_group connections;
  connections.spawn(accept_until_shutdown(clients, connections));
  co_await connections.join();
}

}  // namespace coucx
