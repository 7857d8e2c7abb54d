#pragma once

#include "coucx/core/detail/wire/posted_receive.hpp"
#include "coucx/io/detail/timer_queue.hpp"

namespace coucx::detail {

/// Brings a tag's payload in through a callback, so that it can move from a receive's buffers to memory of
/// its own at any moment. A receive can so be cancelled while its sender stalls, and leave the message for
/// the next.
class tag_fetch final : public transfer, timer, public recycled {
 public:
  /// Without `pieces` it starts with memory of its own. The inbox hears of its end, perhaps before this
  /// returns.
  static void start(queued_tag& message, requester& from, std::span<const mutable_buffer> pieces);

  [[nodiscard]] bool fills_receiver() const noexcept { return !pieces_.empty(); }
  /// Ends the receive with errc::cancelled, unless this ends within the grace period.
  void start_grace() noexcept;
  /// Moves to memory of its own. Without any, it drops the message and fails the requester.
  void relocate() noexcept;
  /// Discards the rest.
  void disown() noexcept { pieces_ = {}; }

 private:
  tag_fetch(queued_tag& message, requester& from, std::span<const mutable_buffer> pieces);
  void done(status outcome) noexcept override;
  void expire() noexcept override;
  [[nodiscard]] status write(std::size_t offset, const_buffer bytes) noexcept;
  [[nodiscard]] static ucp_datatype_t datatype() noexcept;

  ref<queued_tag> message_;
  std::span<const mutable_buffer> pieces_;
  piece_cursor<mutable_buffer> cursor_;
  block storage_;
  std::size_t filled_ = 0;  // Nothing has been written beyond this.
};

}  // namespace coucx::detail
