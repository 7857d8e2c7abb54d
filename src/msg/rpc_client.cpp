#include "coucx/msg/rpc_client.hpp"

#include <string>

namespace coucx::detail {
namespace {

status outcome_of(rpc_header reply) noexcept {
  if (reply.code == 0) return {};
  for (const errc known : {errc::unknown_method, errc::message_too_large}) {
    if (reply.code == static_cast<std::uint32_t>(known)) return known;
  }
  return errc::handler_failed;
}

}  // namespace

/// A call whose request did not fit the batch. Its answer may come before the send has ended.
struct pending_call::slow_send {
  wait_list answered;
  status answer = status::pending();
  bool sent = false;
};

rpc_client_state::rpc_client_state(endpoint& peer, const rpc_options& options)
    : message_waiter(&peer.state()),
      endpoint_(&peer.state()),
      calls_(open_call_channel(peer, options)),
      cancellations_(peer, options.channel + 1),
      channel_(*calls_.state()) {
  begin();
}

void rpc_client_state::drop_handle() noexcept {
  fail_all(errc::cancelled);
  leave_calls(calls_, cancellations_);
  calls_ = {};
  cancellations_ = {};
}

std::uint64_t rpc_client_state::search_free_id() {
  if (2 * listed_ > mask_) {
    const auto previous = std::exchange(table_, std::vector<pending_call*>(2 * table_.size()));
    mask_ = table_.size() - 1;

    for (pending_call* call : previous) {
      if (call != nullptr) slot(call->id_) = call;
    }
  }
  std::uint64_t id = last_id_ + 1;
  while (slot(id) != nullptr) ++id;
  return id;
}

void rpc_client_state::fail_all(status why) noexcept {
  if (ended_.ok()) ended_ = why;
  for (pending_call* call : table_) {
    if (call != nullptr) call->answer(ended_);
  }
}

void rpc_client_state::begin() noexcept {
  status_ = status::pending();
  entry_.enter(scope_, *this);
  channel_.receiver.receive(*this);
}

[[gnu::always_inline]] inline void rpc_client_state::deliver(message&& reply) {
  if (reply.size() < sizeof(rpc_header)) [[unlikely]] {
    fail_all(errc::malformed);
    return;
  }
  const auto header = reply.pop_front<rpc_header>();
  pending_call* call = slot(header.call);
  if (call == nullptr || call->id_ != header.call) [[unlikely]]
    return;  // It was cancelled.
  call->reply_ = std::move(reply);
  if (header.code != 0 || call->rest_) [[unlikely]] {
    call->answer(outcome_of(header));
    return;
  }
  delist(*call);
  call->scope_->target = nullptr;
  std::coroutine_handle<>::from_address(call->caller_).resume();
}

void rpc_client_state::run() {
  const ref self(this);
  if (status_.failed()) fail_all(status_);
  if (ended_.ok()) deliver(message(std::move(received)));
  channel_receiver& replies = channel_.receiver;
  const std::byte* data = nullptr;
  std::size_t size = 0;
  while (ended_.ok()) {
    budget_left -= call_weight;
    if (budget_left <= 0 || !(replies.next_batched(data, size) || await_batch(data, size))) [[unlikely]] {
      begin();
      return;
    }
    deliver(replies.batched(data, size));
  }
}

// Only this may linger, and not the callers, since other replies may be waiting.
[[gnu::always_inline]] inline bool rpc_client_state::await_batch(const std::byte*& data,
                                                                 std::size_t& size) noexcept {
  may_linger = true;
  const bool found = channel_.next_batched(data, size);
  may_linger = false;
  return found;
}

void rpc_client_state::cancel_handler(std::uint64_t id) {
  const auto send = [](channel& cancellations, std::uint64_t call) -> task<> {
    try {
      // If this fails the connection has ended, and the handler with it.
      [[maybe_unused]] const auto sent = co_await as_result(cancellations.send(bytes_of(call)));
    } catch (const std::bad_alloc&) {
      cancellations.state()->endpoint.fail(errc::no_resources);
    }
  };
  if (ended_.ok()) endpoint_->or_fail([&] { tasks_.spawn(send(cancellations_, id)); });
}

pending_call::failure_report::failure_report(rpc_client_state* client, status outcome,
                                             std::coroutine_handle<> caller) noexcept
    : kept(client), why(outcome) {
  continuation_ = caller;
  scheduler::current().defer(*this);
}

bool pending_call::start_slowly(std::coroutine_handle<> caller, cancel_scope& scope) {
  status obstacle = client_ == nullptr ? errc::invalid_handle : client_->ended_;
  if (scope.requested) obstacle = errc::cancelled;
  if (obstacle.failed()) {
    failure_.emplace(client_, obstacle, caller);
    return true;
  }
  rest_ = send_and_wait(ref(client_));
  return rest_.start(caller, scope);
}

task<status> pending_call::send_and_wait(ref<rpc_client_state> client) {
  slow_send progress;
  slow_ = &progress;
  client->enlist(*this, client->free_id());
  status outcome = co_await send_with_header(client->channel_.sender, {id_, method_}, request_);
  progress.sent = outcome.ok();
  if (progress.sent && id_ != 0) outcome = co_await status_of(progress.answered.wait("rpc call"));
  if (id_ != 0) abandon();
  const bool answered = progress.answer != status::pending() && (progress.sent || progress.answer.ok());
  if (answered) outcome = progress.answer;
  if (outcome != errc::aborted) co_return outcome;
  // The request may have got through just as its cancellation aborted the connection.
  const status interrupted = co_await status_of(checkpoint());
  co_return interrupted.failed() ? interrupted : outcome;
}

void pending_call::answer(status outcome) noexcept {
  client_->delist(*this);
  if (rest_) {
    slow_->answer = outcome;
    slow_->answered.notify_all();
    return;
  }
  scope_->target = nullptr;
  failure_.emplace(client_, outcome, std::coroutine_handle<>::from_address(caller_));
}

void pending_call::cancel() noexcept {
  const std::uint64_t id = id_;
  answer(errc::cancelled);
  client_->cancel_handler(id);
}

void pending_call::abandon() noexcept {
  const std::uint64_t id = id_;
  client_->delist(*this);
  if (!rest_) scope_->target = nullptr;
  if (!rest_ || slow_->sent) client_->cancel_handler(id);
}

void pending_call::throw_failure(status why) const {
  std::string context = client_ != nullptr ? client_->endpoint_->label() : "";
  if (why == errc::handler_failed)
    context += ", which says \"" + printable(reply_.text().substr(0, 1024)) + '"';
  raise(why, "call to method " + std::to_string(method_), context);
}

}  // namespace coucx::detail
