#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace coucx {

/// Selects which receive gets a message. All 64 bits are the user's.
/// @ingroup operations
using tag_t = std::uint64_t;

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

/// Names a kind of active message.
/// @ingroup operations
using am_id = unsigned;

/// The highest am_id. coucx uses those above it, with coucx peers only.
/// @ingroup operations
inline constexpr am_id max_am_id = 255;

}  // namespace coucx
