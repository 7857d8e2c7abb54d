#include "coucx/core/detail/ops/tag_recv.hpp"

namespace coucx::detail {
namespace {

[[noreturn]] void fail(const tag_query& query, status why, std::string_view operation) {
  raise(why, operation, query.worker != nullptr ? std::string_view(query.matcher()->label()) : "");
}

}  // namespace

status tag_query::obstacle() const noexcept {
  if (worker == nullptr) return errc::invalid_handle;
  if (link != nullptr && worker->role == worker_role::many_peers) return errc::shared_worker;
  if (!includes(worker->context->options.features, feature::tag)) return errc::feature_disabled;
  return matcher()->inbox_readable() && find() ? status() : matcher()->state();
}

std::optional<tag_info> tag_query::find() const noexcept {
  // Only the inbox passes over the messages that a halted worker can no longer fetch.
  if (!worker->polled() || (worker->role == worker_role::many_peers && worker->gets_framed_tags()))
    worker->native_tags.collect();
  if (const auto queued = inbox().find(tag, mask); queued || is_links()) return queued;
  ucp_tag_recv_info_t found;
  if (ucp_tag_probe_nb(worker->native(), tag, mask, 0, &found) == nullptr) return std::nullopt;
  return tag_info{found.length, found.sender_tag};
}

void tag_recv_waiter::post() {
  if (!has_owner()) return;
  const bool receives = wish == purpose::receive;
  if (receives && pieces.size() != 1) list_ = std::make_unique<iov_list>(pieces);
  if (pieces.size() == 1) pin_memory(pieces[0]);
  tag = query_.tag;
  mask = query_.mask;
  capacity = receives ? total_size(pieces) : owner_->context->options.max_message_size;
  tag_inbox& inbox = query_.inbox();
  if (receives && hand_ != nullptr) {
    claimed = std::move(*hand_);
    inbox.serve_claim(*this);
    return;
  }
  const status obstacle = list_ && list_->mixes_memory_types() ? errc::invalid_argument : query_.obstacle();
  if (obstacle.failed()) {
    status_ = obstacle;
    return;
  }
  native_tags& natives = query_.worker->native_tags;
  const peer_link* sender = query_.worker->links().sole();
  const bool suits_ucx = receives && natives.takes_receives() &&
                         (sender == nullptr || !sender->paces(capacity)) &&
                         !(list_ && owner_->needs_plain_room_for(sender));
  if (!suits_ucx && !query_.is_links()) natives.collect();
  if (!inbox.try_serve(*this)) suits_ucx ? post_to_ucx() : inbox.enlist(*this);
  natives.review();
}

void tag_recv_waiter::post_to_ucx() noexcept {
  ucp_request_param_t param;
  prepare(param, this);
  const auto [start, count] = describe_room(param);
  const auto callback = [](void* native, ucs_status_t code, const ucp_tag_recv_info_t* received,
                           void* self) noexcept {
    static_cast<tag_recv_waiter*>(self)->on_received(native, code, *received);
  };
  await_ucx(post_tag_recv(query_, start, count, param, callback));
}

void tag_recv_waiter::await_ucx(ucs_status_ptr_t returned) noexcept {
  launched(returned);
  waits_in_ucx_ = pending();
  if (waits_in_ucx_) query_.worker->native_tags.note_posted(1);
}

std::pair<void*, std::size_t> tag_recv_waiter::describe_room(ucp_request_param_t& param) noexcept {
  if (list_) {
    list_->describe(param);
    return {list_->data(), list_->count()};
  }
  use_memory(param, pieces[0]);
  return {pieces[0].data(), pieces[0].size()};
}

void tag_recv_waiter::end(status outcome) noexcept {
  if (wish == purpose::claim) *hand_ = std::move(claimed);
  finish(outcome);
}

void tag_recv_waiter::fetch_directly(inbound& announced, requester& from) noexcept {
  owner_ = &from;
  ucp_request_param_t param;
  prepare(param);
  const auto [start, count] = describe_room(param);
  void* returned = announced.receive_into(start, count, param);
  if (pending()) track(from, returned);  // Otherwise UCX has called back already.
  // A halted worker yields what had wholly arrived. The rest never will.
  if (pending() && !from.polled()) abandon(from.state());
}

void tag_recv_waiter::cancel_unmatched() noexcept {
  unposting_ = waits_in_ucx_;
  if (unposting_) ucp_request_cancel(query_.worker->native(), native_);
}

[[gnu::noinline]] void tag_recv_waiter::on_received(void* native, ucs_status_t code,
                                                    const ucp_tag_recv_info_t& received) noexcept {
  if (code == UCS_ERR_CANCELED && unposting_) [[unlikely]] {
    abandon(errc::cancelled);
    return;
  }
  if (code == UCS_OK || code == UCS_ERR_MESSAGE_TRUNCATED) [[likely]] {
    found = {received.length, received.sender_tag};
    query_.worker->native_tags.note_taken();
    if (peer_link* sender = query_.worker->links().sole()) sender->tag_taken(found.size);
  }
  complete(native, code);
}

void tag_recv_waiter::cancel() noexcept {
  if (native_ == nullptr) {
    give_up();
    return;
  }
  cancel_unmatched();
  if (pending()) start_grace();
}

bool tag_recv_op::settle(void* returned) noexcept {
  const auto ended = [this] { return code_ != UCS_INPROGRESS; };
  if (!ended() && UCS_PTR_IS_PTR(returned) && worker_->linger(ended) && code_ == UCS_OK) [[likely]]
    return true;
  posted_ = true;
  returned_ = returned;
  if (ended()) {
    ucp_request_free(std::exchange(returned_, UCS_STATUS_PTR(code_)));
    if (code_ == UCS_ERR_MESSAGE_TRUNCATED) worker_->links().sole()->tag_taken(size_);
  }
  return false;
}

void tag_recv_op::on_received(void* native, ucs_status_t code, const ucp_tag_recv_info_t* found,
                              void* pointer) noexcept {
  auto& self = *static_cast<tag_recv_op*>(pointer);
  if (tag_recv_waiter* waiting = self.current_waiter()) {
    waiting->on_received(native, code, *found);
    return;
  }
  self.code_ = code;
  self.size_ = found->length;
  self.sender_tag_ = found->sender_tag;
}

task<tag_info> tag_recv_pieces(tag_query query, std::span<const mutable_buffer> pieces) {
  co_return co_await wait_as<tag_recv_waiter>(query, pieces);
}

std::optional<tag_info> try_tag_probe(const tag_query& query) {
  if (const status obstacle = query.obstacle(); obstacle.failed()) fail(query, obstacle, "tag_probe");
  query.worker->touch();
  return query.find();
}

task<tag_info> tag_probe(tag_query query) {
  const ref matcher(query.matcher());
  for (;;) {
    co_await wait_as<tag_recv_waiter>(query, std::span<const mutable_buffer>(),
                                      posted_receive::purpose::probe, nullptr);
    if (const auto found = query.find()) co_return *found;  // Otherwise a receive has taken it since.
  }
}

task<tag_message> tag_recv_message(tag_query query) {
  using purpose = posted_receive::purpose;
  const ref matcher(query.matcher());
  claimed_tag claimed;
  const tag_info found =
      co_await wait_as<tag_recv_waiter>(query, std::span<const mutable_buffer>(), purpose::claim, &claimed);
  tag_message message;
  message.tag = found.tag;
  message.data.reserve(found.size);
  // Touching new pages is slow enough to hold the loop up.
  constexpr std::size_t slice = 512 << 10;
  while (found.size - message.data.size() > slice) {
    message.data.resize(message.data.size() + slice);
    co_await yield();
  }
  message.data.resize(found.size);
  const mutable_buffer room(message.data);
  co_await wait_as<tag_recv_waiter>(query, std::span(&room, 1), purpose::receive, &claimed);
  co_return message;
}

}  // namespace coucx::detail
