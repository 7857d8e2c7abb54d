#pragma once

#include <optional>
#include <vector>

#include "coucx/core/send.hpp"

namespace coucx {

/// The mask that makes a receive match its tag exactly. A mask of zero matches any tag.
/// @ingroup operations
inline constexpr tag_t all_tag_bits = ~tag_t{0};

/// What a tag receive or probe found.
/// @ingroup operations
struct tag_info {
  std::size_t size = 0;  ///< The message's length in bytes.
  tag_t tag = 0;         ///< The tag that the sender gave.
};

/// A tagged message in memory of its own.
/// @ingroup operations
struct tag_message {
  std::vector<std::byte> data;  ///< The payload.
  tag_t tag = 0;                ///< The tag that the sender gave.
};

namespace detail {

/// Which messages a receive or probe wants, and whether it was asked of an endpoint.
struct tag_query {
  worker_state* worker;
  tag_t tag;
  tag_t mask;
  bool from_one_peer;

  /// Why nothing can be received, whatever has arrived.
  [[nodiscard]] status obstacle() const noexcept;
  [[nodiscard]] std::optional<tag_info> find() const noexcept;
};

class tag_recv_op final : public basic_op<tag_recv_op, tag_info, request> {
 public:
  tag_recv_op(const tag_query& query, mutable_buffer into, const iov_list* pieces = nullptr) noexcept
      : basic_op(query.worker), query_(query), into_(into), pieces_(pieces) {}
  tag_recv_op(tag_recv_op&&) = default;
  ~tag_recv_op() override {
    if (native_ != nullptr) [[unlikely]] {
      unpost();
      withdraw();
    }
  }

  [[gnu::always_inline]] void begin() {
    if (!has_owner()) return;
    const worker_state& worker = *query_.worker;
    if (worker.sole == nullptr || worker.state.failed() || pieces_ != nullptr || !worker.receives_tags) [[unlikely]] {
      begin_in_general();
    } else {
      post();
    }
  }

  void cancel() noexcept override;
  [[nodiscard]] tag_info value() const noexcept { return info_; }
  [[nodiscard]] std::ptrdiff_t weight() const noexcept { return transfer_weight(info_.size); }
  [[nodiscard]] std::string_view name() const noexcept override { return "tag_recv"; }

 private:
  void post() noexcept;
  void begin_in_general();
  /// Succeeds only while no message has matched.
  void unpost() noexcept {
    unposting_ = true;
    ucp_request_cancel(query_.worker->native, native_);
  }
  static void on_received(void* native, ucs_status_t code, const ucp_tag_recv_info_t* info, void* self) noexcept;

  tag_query query_;
  mutable_buffer into_;
  const iov_list* pieces_;
  tag_info info_;
  bool unposting_ = false;
};

task<tag_info> tag_recv_pieces(tag_query query, std::span<const mutable_buffer> pieces);
task<tag_info> tag_probe(tag_query query);
task<tag_message> tag_recv_message(tag_query query);
[[nodiscard]] std::optional<tag_info> try_tag_probe(const tag_query& query);

}  // namespace detail

/// The ways to receive tags, which worker and endpoint share.
///
/// A message matches if its tag equals `tag` in every bit of `mask`. Messages from one sender match in
/// the order they were sent. Cancelling a receive that has not matched is harmless; one that has is a
/// transfer in flight.
/// @ingroup operations
template <class Handle>
class tag_receiver {
 public:
  /// Receives the next matching message, and gives a tag_info.
  /// A message larger than `into` is dropped with errc::truncated, and the connection carries on.
  [[nodiscard]] auto tag_recv(mutable_buffer into, tag_t tag, tag_t mask = all_tag_bits) noexcept {
    return detail::tag_recv_op(query(tag, mask), into);
  }

  /// Receives one message across several buffers, which must be of one memory type.
  task<tag_info> tag_recv(std::span<const mutable_buffer> pieces, tag_t tag, tag_t mask = all_tag_bits) {
    return detail::tag_recv_pieces(query(tag, mask), pieces);
  }

  /// Receives a message of unknown size. One above context_options::max_message_size fails with
  /// errc::message_too_large and stays queued.
  task<tag_message> tag_recv_message(tag_t tag, tag_t mask = all_tag_bits) {
    return detail::tag_recv_message(query(tag, mask));
  }

  /// Waits until a matching message is queued, and describes it without taking it.
  task<tag_info> tag_probe(tag_t tag, tag_t mask = all_tag_bits) { return detail::tag_probe(query(tag, mask)); }

  /// Describes a matching message, if one has been queued by now.
  [[nodiscard]] std::optional<tag_info> try_tag_probe(tag_t tag, tag_t mask = all_tag_bits) {
    return detail::try_tag_probe(query(tag, mask));
  }

 private:
  friend Handle;
  tag_receiver() = default;
  [[nodiscard]] detail::tag_query query(tag_t tag, tag_t mask) noexcept {
    return static_cast<Handle&>(*this).tag_query(tag, mask);
  }
};

}  // namespace coucx
