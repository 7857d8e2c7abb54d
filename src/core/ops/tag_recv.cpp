#include "coucx/core/detail/ops/tag_recv.hpp"

#include "coucx/io/timer.hpp"

namespace coucx::detail {
namespace {

/// A receive that UCX fills through a callback, so that the buffers can be taken away at any moment.
///
/// UCX does not say which endpoint a receive on a shared worker has matched. If the sender stalls, the
/// only other way to get the buffers back would be to stop the worker, and every connection on it.
class detachable_receive final : public transfer, public recycled {
 public:
  detachable_receive(polled_worker& worker, std::span<const mutable_buffer> pieces)
      : transfer(&worker), worker_(worker), pieces_(pieces), capacity_(total_size(pieces)) {}

  void post(const tag_query& query) noexcept {
    ucp_request_param_t param;
    prepare(param);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
    param.datatype = datatype();
    const auto callback = [](void* native, ucs_status_t code, const ucp_tag_recv_info_t* info,
                             void* pointer) {
      auto& self = static_cast<detachable_receive&>(*static_cast<transfer*>(pointer));
      note_received(self.worker_, code, *info, self.info);
      self.unposted_ = self.unposted_ && code == UCS_ERR_CANCELED;
      self.complete(native, code);
    };
    void* returned = post_tag_recv(query, this, 1, param, callback);
    if (pending()) track(worker_, returned);
  }

  void interrupt() noexcept override {
    unposted_ = true;
    if (native_ != nullptr) ucp_request_cancel(worker_.native(), native_);
  }

  /// Ends the waiter's ownership. A transfer that is still in flight goes nowhere from now on.
  struct detach {
    void operator()(detachable_receive* receive) const noexcept {
      receive->interrupt();
      receive->pieces_ = {};
      receive->detached_ = true;
      if (!receive->pending()) delete receive;
    }
  };

  [[nodiscard]] bool pending() const noexcept { return outcome == status::pending(); }
  [[nodiscard]] std::string_view awaited_as() const noexcept override { return detached_ ? "" : "tag_recv"; }

  status outcome = status::pending();
  tag_info info;
  wait_list ended;

 private:
  void done(status result) noexcept override {
    outcome = unposted_ && result.failed() ? errc::cancelled : result;
    ended.notify_all();
    if (detached_) delete this;
  }

  static ucp_datatype_t datatype() noexcept {
    static const ucp_datatype_t shared = [] {
      ucp_generic_dt_ops_t calls{};
      calls.start_unpack = [](void* /*context*/, void* self, std::size_t /*count*/) { return self; };
      calls.packed_size = [](void* self) { return static_cast<detachable_receive*>(self)->capacity_; };
      calls.unpack = [](void* pointer, std::size_t offset, const void* data, std::size_t size) {
        auto& self = *static_cast<detachable_receive*>(pointer);
        return scatter(*self.worker_.context, {data, size}, self.pieces_, offset).ok() ? UCS_OK
                                                                                       : UCS_ERR_IO_ERROR;
      };
      calls.finish = [](void* /*self*/) {};
      ucp_datatype_t made = 0;
      ucp_dt_create_generic(&calls, nullptr, &made);
      return made;
    }();
    return shared;
  }

  polled_worker& worker_;
  std::span<const mutable_buffer> pieces_;
  std::size_t capacity_;
  bool unposted_ = false;
  bool detached_ = false;
};

// A small buffer is filled by one segment, and RDMA hardware finishes without the sender's help.
bool needs_detachable(const polled_worker& worker, std::span<const mutable_buffer> pieces) noexcept {
  return !worker.one_peer() && !worker.uses_rdma() && !worker.context->options.shared_fate &&
         total_size(pieces) > default_segment_payload && pieces.front().on_host();
}

task<status> receive_detachably(tag_query query, std::span<const mutable_buffer> pieces, tag_info& info) {
  const ref worker(query.worker);
  const iov_list pins(pieces);
  const std::unique_ptr<detachable_receive, detachable_receive::detach> receive(
      new detachable_receive(*worker, pieces));
  receive->post(query);
  if (receive->pending()) co_await status_of(receive->ended.wait("tag_recv"));
  receive->interrupt();
  if (receive->pending()) {
    auto grace =
        with_timeout(worker->context->options.cancel_grace, as_result(receive->ended.wait("tag_recv")));
    [[maybe_unused]] const auto ended = co_await shielded(std::move(grace));
  }
  info = receive->info;
  co_return receive->pending() ? errc::cancelled : receive->outcome;
}

[[noreturn]] void fail(const tag_query& query, status why, std::string_view operation) {
  raise(why, operation, query.worker != nullptr ? std::string_view(query.worker->label()) : "");
}

}  // namespace

status tag_query::obstacle() const noexcept {
  if (worker == nullptr) return errc::invalid_handle;
  if (from_one_peer && !worker->one_peer()) return errc::shared_worker;
  if (!includes(worker->context->options.features, feature::tag)) return errc::feature_disabled;
  return worker->inbox_readable() && find() ? status() : worker->state();
}

std::optional<tag_info> tag_query::find() const noexcept {
  ucp_tag_recv_info_t found;
  if (ucp_tag_probe_nb(worker->native(), tag, mask, 0, &found) == nullptr) return std::nullopt;
  return tag_info{found.length, found.sender_tag};
}

void tag_recv_waiter::post() {
  if (!has_owner()) return;
  if (const status obstacle = query_.obstacle(); obstacle.failed()) {
    status_ = obstacle;
    return;
  }
  if (pieces_ == nullptr && needs_detachable(*query_.worker, {&into_, 1})) {
    delegate(receive_detachably(query_, {&into_, 1}, info_));
    return;
  }
  ucp_request_param_t param;
  prepare(param, this);
  pieces_ != nullptr ? pieces_->describe(param) : use_memory(param, into_);
  const auto callback = [](void* native, ucs_status_t code, const ucp_tag_recv_info_t* found,
                           void* self) noexcept {
    static_cast<tag_recv_waiter*>(self)->on_received(native, code, *found);
  };
  launched(post_tag_recv(query_, pieces_ != nullptr ? pieces_->data() : into_.data(),
                         pieces_ != nullptr ? pieces_->count() : into_.size(), param, callback));
  // A halted worker yields what had wholly arrived. The rest never will.
  if (pending() && !owner_->polled()) abandon(owner_->state());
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
  if (native_ != nullptr) unpost();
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
    if (code_ == UCS_ERR_MESSAGE_TRUNCATED) note_tag_from(*worker_->links().sole(), size_);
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
  co_await checkpoint();
  const iov_list list(pieces);
  if (list.mixes_memory_types()) fail(query, errc::invalid_argument, "tag_recv");
  if (query.obstacle().failed() || !needs_detachable(*query.worker, pieces)) {
    co_return co_await wait_as<tag_recv_waiter>(query, mutable_buffer(), &list);
  }
  tag_info info;
  const status outcome = co_await receive_detachably(query, pieces, info);
  if (outcome.failed()) raise(outcome, "tag_recv");
  co_return info;
}

std::optional<tag_info> try_tag_probe(const tag_query& query) {
  if (const status obstacle = query.obstacle(); obstacle.failed()) fail(query, obstacle, "tag_probe");
  query.worker->touch();
  return query.find();
}

task<tag_info> tag_probe(tag_query query) {
  const ref worker(query.worker);
  co_await checkpoint();
  for (;;) {
    if (const auto found = try_tag_probe(query)) co_return *found;
    co_await worker->progressed.wait("tag_probe");
  }
}

task<tag_message> tag_recv_message(tag_query query) {
  const ref worker(query.worker);
  // Nothing may suspend between the probe and the receive, or another receive could take the message.
  const tag_info found = co_await tag_probe(query);
  if (found.size > worker->context->options.max_message_size)
    fail(query, errc::message_too_large, "tag_recv");
  tag_message message;
  message.data.resize(found.size);
  message.tag = found.tag;
  co_await tag_recv_op(query, message.data);
  co_return message;
}

}  // namespace coucx::detail
