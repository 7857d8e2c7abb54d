#pragma once

#include <optional>

#include "coucx/core/detail/ops/send.hpp"

namespace coucx::detail {

/// Which messages a receive or probe wants. `link` is null unless it was asked of an endpoint.
struct tag_query {
  polled_worker* worker;
  peer_link* link;
  tag_t tag;
  tag_t mask;

  /// Whether the link matches the tags, and not the worker.
  [[nodiscard]] bool is_links() const noexcept {
    return link != nullptr && worker->role == worker_role::network;
  }
  /// Whichever of the two matches them.
  [[nodiscard]] requester* matcher() const noexcept {
    return is_links() ? static_cast<requester*>(link) : worker;
  }
  [[nodiscard]] tag_inbox& inbox() const noexcept { return is_links() ? link->tags : worker->tags; }
  /// Why nothing can be received, whatever has arrived.
  [[nodiscard]] status obstacle() const noexcept;
  [[nodiscard]] std::optional<tag_info> find() const noexcept;
};

/// Posts a receive. UCX calls back even if it completes inline, since only then does it always report
/// the size and the tag.
[[gnu::always_inline]] inline ucs_status_ptr_t post_tag_recv(const tag_query& query, void* start,
                                                             std::size_t count, ucp_request_param_t& param,
                                                             ucp_tag_recv_nbx_callback_t callback) noexcept {
  param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
  param.cb.recv = callback;
  return ucp_tag_recv_nbx(query.worker->native(), start, count, query.tag, query.mask, &param);
}

/// A receive, claim or probe in general, or the wait for a request that UCX has `returned`.
class tag_recv_waiter final : public request, public posted_receive {
 public:
  tag_recv_waiter(const tag_query& query, std::span<const mutable_buffer> room,
                  ucs_status_ptr_t returned = nullptr) noexcept
      : request(query.matcher()), query_(query), returned_(returned) {
    pieces = room;
  }
  /// Gives a message that it claims to `hand`. A receive takes the one that is there.
  tag_recv_waiter(const tag_query& query, std::span<const mutable_buffer> room, purpose wanted,
                  claimed_tag* hand) noexcept
      : tag_recv_waiter(query, room) {
    wish = wanted;
    hand_ = hand;
  }
  ~tag_recv_waiter() override {
    if (native_ != nullptr) [[unlikely]] {
      cancel_unmatched();
      withdraw();
    }
    if (waits_in_ucx_) query_.worker->native_tags.note_posted(-1);
  }

  void begin() override {
    if (returned_ == nullptr) {
      post();
      return;
    }
    pin_memory(pieces[0]);
    await_ucx(returned_);
  }
  void on_received(void* native, ucs_status_t code, const ucp_tag_recv_info_t& received) noexcept;
  void cancel() noexcept override;
  [[nodiscard]] tag_info value() const noexcept { return {found.size, found.tag}; }
  [[nodiscard]] std::ptrdiff_t weight() const noexcept override { return transfer_weight(found.size); }
  [[nodiscard]] std::string_view name() const noexcept override {
    return wish == purpose::probe ? "tag_probe" : "tag_recv";
  }

 private:
  void post();
  void post_to_ucx() noexcept;
  void await_ucx(ucs_status_ptr_t returned) noexcept;
  /// Describes the buffers in `param`, and gives the pointer and the count for UCX.
  std::pair<void*, std::size_t> describe_room(ucp_request_param_t& param) noexcept;
  /// Takes the receive back from UCX, unless a message has matched it.
  void cancel_unmatched() noexcept;
  void end(status outcome) noexcept override;
  void fetch_directly(inbound& announced, requester& from) noexcept override;

  tag_query query_;
  ucs_status_ptr_t returned_;
  claimed_tag* hand_ = nullptr;
  std::unique_ptr<iov_list> list_;  // Unless there is exactly one piece.
  bool waits_in_ucx_ = false;
  bool unposting_ = false;
};

class tag_recv_op final : public basic_op<tag_recv_op, tag_recv_waiter> {
 public:
  tag_recv_op(const tag_query& query, const mutable_buffer& into) noexcept
      : worker_(query.worker), link_(query.link), tag_(query.tag), mask_(query.mask), into_(into) {}
  tag_recv_op(tag_recv_op&& other) noexcept : tag_recv_op(other.query(), other.into_) {}

  [[gnu::always_inline]] bool attempt() noexcept {
    polled_worker* worker = worker_;
    peer_link* sender = worker != nullptr ? worker->native_tags.direct_sender() : nullptr;
    if (sender == nullptr || !worker->takes_as_is(into_.size())) [[unlikely]]
      return false;
    worker->check_thread();
    ucp_request_param_t param;
    transfer::prepare(param, this);
    worker->describe_memory(param, into_);
    void* returned = post_tag_recv(query(), into_.data(), into_.size(), param, on_received);
    if (code_ != UCS_OK && !settle(returned)) [[unlikely]]
      return false;
    ucp_request_free(returned);
    worker->native_tags.note_taken();
    sender->tag_taken(size_);
    return true;
  }

  tag_recv_waiter make_waiter() const noexcept {
    return {query(), {&into_, 1}, posted_ ? returned_ : nullptr};
  }
  [[nodiscard]] tag_info value() const noexcept { return {size_, sender_tag_}; }
  [[nodiscard]] std::ptrdiff_t weight() const noexcept { return transfer_weight(size_); }

 private:
  [[nodiscard]] tag_query query() const noexcept { return {worker_, link_, tag_, mask_}; }
  /// Lingers, and tells whether the receive has then succeeded. If not, leaves the rest to make_waiter().
  bool settle(void* returned) noexcept;
  static void on_received(void* native, ucs_status_t code, const ucp_tag_recv_info_t* found,
                          void* pointer) noexcept;

  bool posted_ = false;
  ucs_status_t code_ = UCS_INPROGRESS;
  polled_worker* worker_;
  peer_link* link_;
  tag_t tag_;
  tag_t mask_;
  mutable_buffer into_;
  // These are written before they are read. The first two lie apart, or they would be read in one wide load,
  // which stalls.
  std::size_t size_;
  ucs_status_ptr_t returned_;
  tag_t sender_tag_;
};

task<tag_info> tag_recv_pieces(tag_query query, std::span<const mutable_buffer> pieces);
task<tag_info> tag_probe(tag_query query);
task<tag_message> tag_recv_message(tag_query query);
[[nodiscard]] std::optional<tag_info> try_tag_probe(const tag_query& query);

}  // namespace coucx::detail
