#pragma once

#include <span>

#include "coucx/core/endpoint_state.hpp"

namespace coucx {

/// Selects which receive gets a message. All 64 bits are the user's.
/// @ingroup operations
using tag_t = std::uint64_t;

namespace detail {

enum class send_kind : std::uint8_t { tag, tag_sync, stream, am };

/// Everything about a send but its payload.
struct envelope {
  std::uint64_t tag_or_id = 0;
  const std::byte* header = nullptr;
  std::size_t header_size = 0;
};

[[nodiscard]] constexpr lane lane_of(send_kind kind) noexcept {
  if (kind == send_kind::stream) return lane::stream;
  return kind == send_kind::am ? lane::am : lane::tag;
}

[[nodiscard]] constexpr std::string_view name_of(send_kind kind) noexcept {
  constexpr std::array<std::string_view, 4> names{"tag_send", "tag_send_sync", "stream_send", "am_send"};
  return names[static_cast<std::size_t>(kind)];
}

[[nodiscard]] constexpr std::int64_t cost_of(send_kind kind, const envelope& to, std::size_t size) noexcept {
  return kind == send_kind::stream ? static_cast<std::int64_t>(size) : message_cost(size, to.header_size);
}

[[nodiscard]] inline status check_envelope(const endpoint_state& endpoint, const envelope& to) noexcept {
  if (to.tag_or_id > max_am_id) return errc::invalid_argument;
  // UCX does not enforce this limit: it aborts, or corrupts the heap.
  return to.header_size <= endpoint.worker->max_am_header ? status() : errc::header_too_large;
}

/// `count` is in bytes, or in elements of the datatype that `param` names.
[[gnu::always_inline]] inline ucs_status_ptr_t submit(send_kind kind, const endpoint_state& endpoint,
                                                      const envelope& to, const void* data, std::size_t count,
                                                      ucp_request_param_t& param) noexcept {
  switch (kind) {
    case send_kind::tag: return ucp_tag_send_nbx(endpoint.native, data, count, to.tag_or_id, &param);
    case send_kind::tag_sync: return ucp_tag_send_sync_nbx(endpoint.native, data, count, to.tag_or_id, &param);
    case send_kind::stream: return ucp_stream_send_nbx(endpoint.native, data, count, &param);
    case send_kind::am: break;
  }
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
  param.flags = endpoint.am_flags;
  return ucp_am_send_nbx(endpoint.native, static_cast<unsigned>(to.tag_or_id), to.header, to.header_size, data,
                         count, &param);
}

/// Several buffers as UCX's scatter-gather list.
class iov_list {
 public:
  template <class Byte>
  explicit iov_list(std::span<const basic_buffer<Byte>> pieces) : storage_(pieces.size() * sizeof(ucp_dt_iov_t)) {
    for (const auto& piece : pieces) add(piece);
  }

  /// Sets the datatype and the memory type.
  void describe(ucp_request_param_t& param) const noexcept;
  [[nodiscard]] void* data() const noexcept { return storage_.data(); }
  [[nodiscard]] std::size_t count() const noexcept { return count_; }
  /// UCX takes one memory type for the whole list.
  [[nodiscard]] bool mixes_memory_types() const noexcept { return mixed_; }

 private:
  void add(const_buffer piece);

  block storage_;
  std::size_t count_ = 0;
  memory_type type_ = memory_type::host;
  bool mixed_ = false;
  std::vector<region::pin> pins_;
};

/// The general send: it reports errors, waits for credit, and takes several pieces.
task<status> send_pieces(send_kind kind, endpoint_state& endpoint, const envelope& to,
                         std::span<const const_buffer> pieces);

template <send_kind Kind>
class send_op final : public endpoint_op<send_op<Kind>> {
 public:
  send_op(endpoint_state* endpoint, const envelope& to, const_buffer data) noexcept
      : endpoint_op<send_op>(endpoint), to_(to), data_(data) {}

  [[gnu::always_inline]] void begin() {
    if (!this->has_owner()) return;
    endpoint_state& endpoint = this->endpoint();
    flow& credit = endpoint.outgoing(lane_of(Kind));
    if (!credit.open() || !acceptable(endpoint, credit)) [[unlikely]] {
      this->delegate(send_pieces(Kind, endpoint, to_, {&data_, 1}));
      return;
    }
    ucp_request_param_t param;
    this->prepare(param);
    endpoint.describe_memory(param, data_);
    credit.spend(cost_of(Kind, to_, data_.size()));
    this->launched(submit(Kind, endpoint, to_, data_.data(), data_.size(), param), data_);
    endpoint.count_sent(data_.size());
  }

  [[nodiscard]] std::ptrdiff_t weight() const noexcept { return transfer_weight(data_.size()); }
  [[nodiscard]] std::string_view name() const noexcept override { return name_of(Kind); }

 private:
  [[nodiscard]] bool acceptable(const endpoint_state& endpoint, const flow& credit) const noexcept {
    if constexpr (Kind == send_kind::am) return check_envelope(endpoint, to_).ok();
    if constexpr (Kind == send_kind::stream) return data_.size() - 1 < static_cast<std::size_t>(credit.credit());
    return true;
  }

  envelope to_;
  const_buffer data_;
};

class gather_op final : public endpoint_op<gather_op> {
 public:
  gather_op(send_kind kind, endpoint_state* endpoint, const envelope& to,
            std::span<const const_buffer> pieces) noexcept
      : endpoint_op(endpoint), kind_(kind), to_(to), pieces_(pieces) {}

  void begin() {
    if (has_owner()) delegate(send_pieces(kind_, endpoint(), to_, pieces_));
  }
  [[nodiscard]] std::string_view name() const noexcept override { return name_of(kind_); }

 private:
  send_kind kind_;
  envelope to_;
  std::span<const const_buffer> pieces_;
};

/// Keeps `owned` until the send that reads it has ended.
template <class Owned, operation Send>
task<> send_and_release(Send send, Owned owned) {
  const Owned held = std::move(owned);
  Send running = std::move(send);  // After `held`, so that it is destroyed first.
  co_await running;
}

}  // namespace detail
}  // namespace coucx
