#include "coucx/msg/rpc_client.hpp"

#include <string>

namespace coucx::detail {

rpc_client_state::rpc_client_state(endpoint& peer, const rpc_options& options)
    : endpoint_(&peer.state()),
      calls_(open_call_channel(peer, options)),
      cancellations_(peer, options.channel + 1),
      sender_(calls_.state()->sender),
      table_(16) {
  tasks_.spawn(read_replies());
}

void rpc_client_state::drop_handle() noexcept {
  fail_all(errc::cancelled);
  calls_ = {};
  cancellations_ = {};
}

void rpc_client_state::grow() {
  const auto previous = std::exchange(table_, std::vector<pending_call*>(2 * table_.size()));
  for (pending_call* call : previous) {
    if (call != nullptr) slot(call->id_) = call;
  }
}

void rpc_client_state::fail_all(status why) noexcept {
  if (ended_.ok()) ended_ = why;
  for (pending_call* call : table_) {
    if (call != nullptr) call->answer(ended_);
  }
}

task<> rpc_client_state::read_replies() {
  while (ended_.ok()) {
    auto next = co_await as_result(calls_.recv());
    if (!next || next->size() < sizeof(rpc_header)) [[unlikely]] {
      fail_all(next ? errc::malformed : status::from_value(next.error().value()));
      break;
    }
    const auto header = next->pop_front<rpc_header>();
    pending_call* call = slot(header.call);
    if (call == nullptr || call->id_ != header.call) [[unlikely]]
      continue;  // It was cancelled.
    call->reply_ = std::move(*next);
    status result;
    if (header.code != 0) [[unlikely]] {
      result = errc::handler_failed;
      for (const errc known : {errc::unknown_method, errc::message_too_large}) {
        if (header.code == static_cast<std::uint32_t>(known)) result = known;
      }
    } else if (call->reply_size_ != pending_call::any_size && call->reply_size_ != call->reply_.size())
        [[unlikely]] {
      result = errc::malformed;
    }
    call->answer(result);
  }
}

task<> rpc_client_state::send_cancellation(std::uint64_t id) {
  // If this fails the connection has ended, and the handler with it.
  [[maybe_unused]] const auto sent = co_await as_result(cancellations_.send(bytes_of(id)));
}

void pending_call::answer(status outcome) noexcept {
  client_->delist(*this);
  if (slow_waiter_ == nullptr) [[likely]] {
    finish(outcome);
  } else {
    early_outcome_ = outcome;
    slow_waiter_->notify_all();
  }
}

task<status> pending_call::send_and_wait() {
  wait_list answered;
  slow_waiter_ = &answered;
  status outcome = co_await send_with_header(client_->sender_, {id_, method_}, request_);
  sent_ = outcome.ok();
  if (sent_ && id_ != 0) outcome = co_await status_of(answered.wait("rpc call"));
  if (id_ != 0) abandon();
  co_return early_outcome_ != status::pending() && (sent_ || early_outcome_.ok()) ? early_outcome_ : outcome;
}

void pending_call::cancel() noexcept {
  abandon();
  finish(errc::cancelled);
}

void pending_call::abandon() noexcept {
  const std::uint64_t id = id_;
  client_->delist(*this);
  if (sent_ && client_->ended_.ok()) client_->tasks_.spawn(client_->send_cancellation(id));
}

void pending_call::throw_reply() const {
  std::string context = client_ != nullptr ? client_->endpoint_->label : "";
  if (status_ == errc::handler_failed)
    context += ", which says \"" + printable(reply_.text().substr(0, 1024)) + '"';
  raise(status_, "call to method " + std::to_string(method_), context);
}

}  // namespace coucx::detail
