#pragma once

#include <span>

#include "coucx/core/detail/ops/iov_list.hpp"
#include "coucx/core/detail/ops/request.hpp"
#include "coucx/core/detail/wire/peer_link.hpp"

namespace coucx::detail {

enum class send_kind : std::uint8_t { tag, tag_sync, stream, am };

/// Everything about a send but its payload.
struct envelope {
  std::uint64_t tag_or_id = 0;
  const std::byte* header = nullptr;
  std::size_t header_size = 0;
};

[[nodiscard]] constexpr family family_of(send_kind kind) noexcept {
  if (kind == send_kind::stream) return family::stream;
  return kind == send_kind::am ? family::am : family::tag;
}

[[nodiscard]] constexpr std::string_view name_of(send_kind kind) noexcept {
  constexpr std::array<std::string_view, 4> names{"tag_send", "tag_send_sync", "stream_send", "am_send"};
  return names[std::to_underlying(kind)];
}

[[nodiscard, gnu::always_inline]] inline std::int64_t cost_of(send_kind kind, const peer_link& endpoint,
                                                              const envelope& to, std::size_t size) noexcept {
  if (kind == send_kind::stream) return static_cast<std::int64_t>(size);
  return endpoint.cost_to_send(size, kind == send_kind::am ? to.header_size : 0);
}

/// Whether UCX can take the header. It does not enforce its limit: it aborts, or corrupts the heap.
[[nodiscard]] inline bool header_fits(const peer_link& endpoint, const envelope& to) noexcept {
  return to.header_size <= endpoint.worker->max_am_header();
}

/// A short synchronous tag in an active message goes by rendezvous all the same, and a card cannot be given
/// read-only memory, such as a string literal.
[[nodiscard]] inline bool is_sent_from_a_copy(send_kind kind, const peer_link& endpoint,
                                              std::size_t size) noexcept {
  return kind == send_kind::tag_sync && endpoint.frames_tags() && endpoint.path().rdma &&
         size < card_copy_limit;
}

/// Has UCX copy plain host memory before it sends it, and gives what to submit instead. `bytes` itself must
/// stay where it is until the send has ended.
[[nodiscard]] const_buffer copy_into_segment(const const_buffer& bytes, ucp_request_param_t& param) noexcept;

/// UCX would count the header towards the threshold for a rendezvous.
[[nodiscard]] constexpr std::uint32_t eager_flag_for(std::size_t size, std::size_t header) noexcept {
  return size < rendezvous_threshold && size + header >= rendezvous_threshold ? UCP_AM_SEND_FLAG_EAGER : 0;
}

/// Sends a tagged message as an active message. `tag` must stay where it is until the send has ended.
ucs_status_ptr_t submit_tag_frame(const peer_link& endpoint, const tag_t& tag, bool synchronous,
                                  const void* data, std::size_t count, ucp_request_param_t& param) noexcept;

/// If `param` names a datatype, `bytes` are its elements.
[[gnu::always_inline]] inline ucs_status_ptr_t submit(send_kind kind, peer_link& endpoint, const envelope& to,
                                                      const const_buffer& bytes,
                                                      ucp_request_param_t& param) noexcept {
  const void* data = bytes.data();
  const std::size_t count = bytes.size();
  if (family_of(kind) == family::tag && endpoint.frames_tags())
    return submit_tag_frame(endpoint, to.tag_or_id, kind == send_kind::tag_sync, data, count, param);
  switch (kind) {
    case send_kind::tag:
      return ucp_tag_send_nbx(endpoint.native(), data, count, to.tag_or_id, &param);
    case send_kind::tag_sync:
      if (endpoint.speaks_coucx && endpoint.path().same_host)
        endpoint.post_control(sync_frame{.tag = to.tag_or_id});
      return ucp_tag_send_sync_nbx(endpoint.native(), data, count, to.tag_or_id, &param);
    case send_kind::stream:
      return ucp_stream_send_nbx(endpoint.native(), data, count, &param);
    case send_kind::am:
      break;
  }
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
  param.flags = endpoint.am_flags() | eager_flag_for(count, to.header_size);
  return ucp_am_send_nbx(endpoint.native(), static_cast<unsigned>(to.tag_or_id), to.header, to.header_size,
                         data, count, &param);
}

/// The general send: it reports errors, waits for credit, and takes several pieces.
task<status> send_pieces(send_kind kind, peer_link& endpoint, const envelope& to,
                         std::span<const const_buffer> pieces);

/// A send that has to wait: for the request that UCX has `returned`, or else through send_pieces().
class send_waiter final : public request {
 public:
  send_waiter(send_kind kind, peer_link* endpoint, const envelope& to, std::span<const const_buffer> pieces,
              ucs_status_ptr_t returned = nullptr) noexcept
      : request(endpoint), kind_(kind), to_(to), pieces_(pieces), returned_(returned) {}

  void begin() override {
    if (!has_owner()) return;
    if (returned_ != nullptr) {
      pin_memory(pieces_[0]);
      launched(returned_);
    } else {
      delegate(send_pieces(kind_, owner<peer_link>(), to_, pieces_));
    }
  }
  [[nodiscard]] std::string_view name() const noexcept override { return name_of(kind_); }

 private:
  send_kind kind_;
  envelope to_;
  std::span<const const_buffer> pieces_;
  ucs_status_ptr_t returned_;
};

template <send_kind Kind>
class send_op final : public basic_op<send_op<Kind>, send_waiter> {
 public:
  send_op(peer_link* endpoint, const envelope& to, const const_buffer& data) noexcept
      : endpoint_(endpoint), to_{to.tag_or_id, to.header, to.header_size}, data_(data) {}
  send_op(send_op&& other) noexcept : send_op(other.endpoint_, other.to_, other.data_) {}

  [[gnu::always_inline]] bool attempt() noexcept {
    if (endpoint_ == nullptr) [[unlikely]]
      return false;
    peer_link& endpoint = *endpoint_;
    endpoint.check_thread();
    flow& credit = endpoint.outgoing(family_of(Kind));
    const std::size_t size = data_.size();
    const std::int64_t cost = cost_of(Kind, endpoint, to_, size);
    if (credit.in_use() || !acceptable(endpoint) ||
        !(Kind == send_kind::stream ? credit.afford_up_to(cost) == cost : credit.affords(cost))) [[unlikely]]
      return false;
    ucp_request_param_t param;
    transfer::prepare(param, this);
    param.cb.send = [](void* native, ucs_status_t code, void* self) noexcept {
      if (!orphans::bury(native)) static_cast<send_op*>(self)->current_waiter()->complete(native, code);
    };
    endpoint.describe_memory(param, data_);
    const size_range copied =
        family_of(Kind) == family::stream ? endpoint.path().copied_streams : endpoint.path().copied_messages;
    const bool copies = copied.has(Kind == send_kind::am ? size + to_.header_size : size);
    credit.spend(cost);
    void* returned = copies ? submit_copy(param) : submit(Kind, endpoint, to_, data_, param);
    endpoint.count_sent(size);
    if (returned == nullptr) [[likely]]
      return true;
    returned_ = returned;
    return false;
  }

  send_waiter make_waiter() const noexcept { return {Kind, endpoint_, to_, {&data_, 1}, returned_}; }
  void value() const noexcept {}
  [[nodiscard]] std::ptrdiff_t weight() const noexcept { return transfer_weight(data_.size()); }

 private:
  [[gnu::noinline]] ucs_status_ptr_t submit_copy(ucp_request_param_t& param) const noexcept {
    return submit(Kind, *endpoint_, to_, copy_into_segment(data_, param), param);
  }

  [[nodiscard]] bool acceptable(const peer_link& endpoint) const noexcept {
    if (is_sent_from_a_copy(Kind, endpoint, data_.size())) return false;
    if constexpr (Kind == send_kind::stream) return data_.size() - 1 < endpoint.path().stream_as_is;
    return endpoint.takes_as_is(data_.size()) &&
           (Kind != send_kind::am || (to_.tag_or_id <= max_am_id && header_fits(endpoint, to_)));
  }

  peer_link* endpoint_;
  envelope to_;
  const_buffer data_;
  ucs_status_ptr_t returned_ = nullptr;
};

/// Keeps `owned` until the send that reads it has ended.
template <class Owned, operation Send>
task<> send_and_release(Send send, Owned owned) {
  const Owned held = std::move(owned);
  Send running = std::move(send);  // After `held`, so that it is destroyed first.
  co_await running;
}

}  // namespace coucx::detail
