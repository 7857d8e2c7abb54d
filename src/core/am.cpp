#include "coucx/core/am.hpp"

namespace coucx {
namespace {

constexpr std::string_view fetch_name = "am_message::fetch";

task<> copy_in_slices(detail::context_state& copier, const_buffer from,
                      std::span<const mutable_buffer> pieces) {
  detail::piece_cursor room(pieces);
  for (std::size_t done = 0; done < from.size(); done += detail::copy_slice) {
    if (done != 0) co_await yield();
    const const_buffer slice = from.slice(done, std::min(from.size() - done, detail::copy_slice));
    if (const auto copied = room.write(copier, done, slice); copied.failed())
      detail::raise(copied, fetch_name);
  }
}

}  // namespace

task<> am_message::fetch(mutable_buffer into) { co_await fetch(std::span(&into, 1)); }

task<> am_message::fetch(std::span<const mutable_buffer> pieces) {
  co_await checkpoint();
  if (!message_ || (!has_payload() && message_->now != detail::inbound::stage::announced))
    detail::raise(errc::invalid_handle, fetch_name);
  // UCX aborts on a rendezvous buffer that is too short.
  if (detail::total_size(pieces) < size()) detail::raise(errc::truncated, fetch_name, peer_name());
  const auto message = message_;
  const auto origin = origin_;

  if (has_payload()) {
    co_await copy_in_slices(*origin->context, payload(), pieces);
    co_return;
  }
  if (message->offer != 0 && detail::cpu_may_touch_all(pieces)) {
    const detail::status pulled =
        co_await detail::pull_into(*sender(), message->offer, message->size, pieces);
    if (pulled.failed()) detail::raise(pulled, fetch_name, origin->label());
    if (message->now == detail::inbound::stage::announced) message->skip_payload();
    co_return;
  }
  const detail::iov_list list(pieces);
  if (list.mixes_memory_types()) detail::raise(errc::invalid_argument, fetch_name);
  if (pieces.size() != 1 && origin->needs_plain_room_for(sender())) {
    detail::block room(message->size);
    co_await fetch(mutable_buffer(room.data(), message->size));
    co_await copy_in_slices(*origin->context, room.bytes(), pieces);
    co_return;
  }
  const mutable_buffer whole = pieces.size() == 1 ? pieces[0] : mutable_buffer();
  const auto submit = [&](ucp_request_param_t& param) {
    if (pieces.size() != 1) list.describe(param);
    void* start = pieces.size() == 1 ? whole.data() : list.data();
    return message->receive_into(start, pieces.size() == 1 ? whole.size() : list.count(), param);
  };
  co_await detail::ucp_call(origin.get(), fetch_name, whole, submit);
}

}  // namespace coucx
