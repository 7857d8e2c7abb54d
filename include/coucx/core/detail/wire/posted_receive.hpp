#pragma once

#include <span>

#include "coucx/core/detail/wire/queued_tag.hpp"

namespace coucx::detail {

/// A receive or a probe that waits in a tag_inbox.
class posted_receive : public list_hook<posted_receive>, public list_hook<> {
 public:
  enum class purpose : std::uint8_t {
    receive,
    claim,  // To receive it later. One above the capacity stays queued.
    probe,
  };

  /// One of these two is called once, and perhaps inside UCX's handler.
  virtual void end(status outcome) noexcept = 0;
  /// Has UCX receive `announced` into the buffers, as a transfer of `from`.
  virtual void fetch_directly(inbound& announced, requester& from) noexcept = 0;

  /// Ends it with errc::cancelled. If a message is coming into its buffers, that first gets the grace period.
  void give_up() noexcept;

  void unpost() noexcept {
    list_hook<posted_receive>::unlink();
    list_hook<>::unlink();
  }

  tag_t tag = 0;
  tag_t mask = 0;
  purpose wish = purpose::receive;
  std::span<const mutable_buffer> pieces;
  std::size_t capacity = 0;
  std::uint64_t order = 0;
  tag_info found;
  claimed_tag claimed;

 protected:
  ~posted_receive() = default;
};

}  // namespace coucx::detail
