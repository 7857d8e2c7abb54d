#include "coucx/core/am.hpp"

namespace coucx {

task<> am_message::fetch(mutable_buffer into) { co_await fetch(std::span(&into, 1)); }

task<> am_message::fetch(std::span<const mutable_buffer> pieces) {
  constexpr std::string_view name = "am_message::fetch";
  co_await checkpoint();
  if (!message_ || (!has_payload() && message_->now != detail::inbound::stage::announced))
    detail::raise(errc::invalid_handle, name);
  // UCX aborts on a rendezvous buffer that is too short.
  if (detail::total_size(pieces) < size()) detail::raise(errc::truncated, name, peer_name());
  const auto message = message_;
  const auto origin = origin_;

  if (has_payload()) {
    const auto copied = detail::scatter(*message->worker_pin->context, payload(), pieces);
    if (copied.failed()) detail::raise(copied, name);
    co_return;
  }

  const detail::iov_list list(pieces);
  if (list.mixes_memory_types()) detail::raise(errc::invalid_argument, name);
  const mutable_buffer whole = pieces.size() == 1 ? pieces[0] : mutable_buffer();
  const auto submit = [&](ucp_request_param_t& param) {
    if (pieces.size() != 1) list.describe(param);
    void* start = pieces.size() == 1 ? whole.data() : list.data();
    return message->receive_into(start, pieces.size() == 1 ? whole.size() : list.count(), param);
  };
  co_await detail::ucp_call(origin.get(), name, whole, submit);
}

}  // namespace coucx
