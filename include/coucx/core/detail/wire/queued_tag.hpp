#pragma once

#include <memory>

#include "coucx/core/detail/wire/inbound.hpp"
#include "coucx/core/detail/wire/offer.hpp"

namespace coucx::detail {

class peer_link;
class posted_receive;
class tag_fetch;
class tag_inbox;

/// A tagged message that no receive has finished with. Its hooks are for the inbox's table and list, and its
/// sender's list.
struct queued_tag final : counted, recycled, list_hook<queued_tag>, list_hook<>, list_hook<peer_link> {
  queued_tag(tag_inbox& home, tag_info what, peer_link* from) noexcept
      : inbox(home), tag(what.tag), size(what.size), sender(from) {}

  [[nodiscard]] tag_info info() const noexcept { return {size, tag}; }
  /// Whether a receive may take it.
  [[nodiscard]] bool is_free() const noexcept { return message && !is_claimed; }

  tag_inbox& inbox;
  const tag_t tag;
  const std::size_t size;
  std::uint64_t order = 0;
  ref<inbound> message;  // Empty once it has been received or dropped.
  peer_link* sender;     // Null if that is not known.
  tag_fetch* fetch = nullptr;
  std::unique_ptr<pull> pulling;       // In place of a fetch.
  posted_receive* receiver = nullptr;  // The one that waits for either.
  status failure;                      // Why it was dropped.
  bool is_claimed = false;
  bool has_been_repaid = false;
};

/// A message that one receive has to itself. Unless it has been received by then, it returns to its place
/// when this goes.
struct return_to_inbox {
  void operator()(queued_tag* claimed) const noexcept;
};
using claimed_tag = std::unique_ptr<queued_tag, return_to_inbox>;

}  // namespace coucx::detail
