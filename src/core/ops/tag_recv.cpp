#include "coucx/core/detail/ops/tag_recv.hpp"

#include "core/ops/detachable_receive.hpp"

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
  if (framed()) return link->tags.find(tag, mask);
  ucp_tag_recv_info_t found;
  if (ucp_tag_probe_nb(worker->native(), tag, mask, 0, &found) == nullptr) return std::nullopt;
  return tag_info{found.length, found.sender_tag};
}

void tag_recv_waiter::post() {
  if (!has_owner()) return;
  if (pieces_.size() != 1) list_ = std::make_unique<iov_list>(pieces_);
  const status obstacle = list_ && list_->mixes_memory_types() ? errc::invalid_argument : query_.obstacle();
  if (obstacle.failed()) {
    status_ = obstacle;
  } else if (query_.framed()) {
    tag = query_.tag;
    mask = query_.mask;
    capacity = total_size(pieces_);
    query_.link->tags.post(*this);
    if (pending() && !list_ && native_ == nullptr) pin_memory(pieces_[0]);
  } else if (needs_detachable(*query_.worker, pieces_)) {
    delegate(receive_detachably(query_, pieces_, info_));
  } else {
    ucp_request_param_t param;
    prepare(param, this);
    const auto [start, count] = describe_room(param);
    const auto callback = [](void* native, ucs_status_t code, const ucp_tag_recv_info_t* found,
                             void* self) noexcept {
      static_cast<tag_recv_waiter*>(self)->on_received(native, code, *found);
    };
    launched(post_tag_recv(query_, start, count, param, callback));
    // A halted worker yields what had wholly arrived. The rest never will.
    if (pending() && !owner_->polled()) abandon(owner_->state());
  }
}

std::pair<void*, std::size_t> tag_recv_waiter::describe_room(ucp_request_param_t& param) noexcept {
  if (list_) {
    list_->describe(param);
    return {list_->data(), list_->count()};
  }
  use_memory(param, pieces_[0]);
  return {pieces_[0].data(), pieces_[0].size()};
}

void tag_recv_waiter::take_payload(tag_info found, const std::byte* payload) noexcept {
  info_ = found;
  finish(scatter(*owner_->context, {payload, found.size}, pieces_));
}

void tag_recv_waiter::fetch_payload(tag_info found, void* rendezvous) noexcept {
  info_ = found;
  ucp_request_param_t param;
  prepare(param);
  param.cb.recv_am = on_fetched;
  const auto [start, count] = describe_room(param);
  void* returned = ucp_am_recv_data_nbx(query_.worker->native(), rendezvous, start, count, &param);
  if (pending()) track(*owner_, returned);  // Otherwise UCX has called back already.
}

void tag_recv_waiter::cancel_unmatched() noexcept {
  unpost();
  unposting_ = native_ != nullptr && !query_.framed();
  if (unposting_) ucp_request_cancel(query_.worker->native(), native_);
}

[[gnu::flatten, gnu::noinline]] void tag_recv_waiter::on_received(void* native, ucs_status_t code,
                                                                  const ucp_tag_recv_info_t& found) noexcept {
  note_received(*query_.worker, code, found, info_);
  if (code == UCS_ERR_CANCELED && unposting_) [[unlikely]] {
    abandon(errc::cancelled);
  } else {
    complete(native, code);
  }
}

void tag_recv_waiter::cancel() noexcept {
  cancel_unmatched();
  if (pending()) request::cancel();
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
  co_await checkpoint();
  for (;;) {
    if (const auto found = try_tag_probe(query)) co_return *found;
    wait_list& news = query.framed() ? query.link->tags.arrived : query.worker->progressed;
    co_await news.wait("tag_probe");
  }
}

task<tag_message> tag_recv_message(tag_query query) {
  const ref matcher(query.matcher());
  // Nothing may suspend between the probe and the receive, or another receive could take the message.
  const tag_info found = co_await tag_probe(query);
  if (found.size > matcher->context->options.max_message_size)
    fail(query, errc::message_too_large, "tag_recv");
  tag_message message;
  message.data.resize(found.size);
  message.tag = found.tag;
  co_await tag_recv_op(query, message.data);
  co_return message;
}

}  // namespace coucx::detail
