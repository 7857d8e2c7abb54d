#include "core/ops/detachable_receive.hpp"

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
      return make_datatype(calls);
    }();
    return shared;
  }

  polled_worker& worker_;
  std::span<const mutable_buffer> pieces_;
  std::size_t capacity_;
  bool unposted_ = false;
  bool detached_ = false;
};

}  // namespace

// A small buffer is filled by one segment, and a card fills a single one without the sender's help.
bool needs_detachable(const polled_worker& worker, std::span<const mutable_buffer> pieces) noexcept {
  const bool card_fills_it = worker.is_all_one_sided() && pieces.size() == 1;
  return worker.role == worker_role::many_peers && !card_fills_it && !worker.context->options.shared_fate &&
         total_size(pieces) > default_segment_payload && cpu_may_touch(pieces.front());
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

}  // namespace coucx::detail
