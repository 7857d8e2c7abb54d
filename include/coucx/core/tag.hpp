#pragma once

#include <optional>

#include "coucx/core/detail/ops/tag_recv.hpp"
#include "coucx/core/message_types.hpp"

namespace coucx {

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
  [[nodiscard]] auto tag_recv(const mutable_buffer& into, tag_t tag, tag_t mask = all_tag_bits) noexcept {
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
  task<tag_info> tag_probe(tag_t tag, tag_t mask = all_tag_bits) {
    return detail::tag_probe(query(tag, mask));
  }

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
