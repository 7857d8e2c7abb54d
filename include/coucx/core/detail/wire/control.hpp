#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "coucx/core/context_options.hpp"
#include "coucx/core/detail/wire/frame_variant.hpp"
#include "coucx/core/message_types.hpp"

namespace coucx::detail {

inline constexpr am_id control_am_id = max_am_id + 1;
/// A tagged message to a worker that has other peers too. Its header is the tag.
inline constexpr am_id tag_am_id = control_am_id + 1;
/// A user's active message whose header has gone ahead. Its own header is the `sequence` of that
/// header_frame.
inline constexpr am_id headless_am_id = tag_am_id + 1;
inline constexpr am_id first_channel_am_id = headless_am_id + 1;
inline constexpr unsigned channel_count = 64;
inline constexpr am_id am_id_count = first_channel_am_id + channel_count;

/// Never on the wire: it stands for one of UCX's own tags.
inline constexpr am_id native_tag_id = am_id_count;

/// The longest header of a user's active message, on every transport.
inline constexpr std::size_t max_user_header = 7680;

/// The kinds of traffic that have credit of their own.
enum class family : std::uint8_t { tag, stream, am, rma };
inline constexpr std::size_t family_count = 4;

enum class atomic_kind : std::uint8_t { add, bit_and, bit_or, bit_xor, swap, compare_swap };

// Each message on control_am_id has one of these frames as its header. The first byte is the frame's place
// in control_frame, and `call` matches a request with its answer.

/// The first message from each side. Its payload is the sender's serialised address.
struct hello_frame {
  std::uint8_t kind = 0;
  feature features = feature::all;
  std::uint8_t returns_tag_credit = 0;  // Not if it cannot tell who has sent a tag.
  padding<5> unused{};
  std::uint64_t ordinal = 0;  // See pairing_table.
  std::uint64_t receive_limit = 0;
  std::uint64_t grant = 0;        // For tags, and again for streams and for active messages.
  std::uint64_t eager_below = 0;  // Its messages of this size and above go by rendezvous.
};

/// Returns the credit for what has been read.
struct credit_frame {
  std::uint8_t kind = 1;
  family which = family::tag;
  padding<6> unused{};
  std::uint64_t amount = 0;
};

/// It changes nothing at the peer, so it only shows whether the way there is open.
inline constexpr credit_frame empty_frame;

/// Everything has been sent.
using close_frame = bare_frame<2>;

/// Confirms a close, where there is no socket to do that on.
using closed_frame = bare_frame<3>;

/// The endpoint was dropped, and there is no socket to show it.
using reset_frame = bare_frame<4>;

/// Its payload is the bytes.
struct put_frame {
  std::uint8_t kind = 5;
  padding<3> unused{};
  std::uint32_t call = 0;
  std::uint64_t key = 0;
  std::uint64_t offset = 0;
};

struct get_frame {
  std::uint8_t kind = 6;
  padding<1> unused{};
  std::uint16_t size = 0;
  std::uint32_t call = 0;
  std::uint64_t key = 0;
  std::uint64_t offset = 0;
};

struct atomic_frame {
  std::uint8_t kind = 7;
  atomic_kind operation = atomic_kind::add;
  std::uint16_t width = 0;
  std::uint32_t call = 0;
  std::uint64_t key = 0;
  std::uint64_t offset = 0;
  std::uint64_t operand = 0;
  std::uint64_t comparand = 0;
};

/// Answered after everything before it.
struct ping_frame {
  std::uint8_t kind = 8;
  padding<3> unused{};
  std::uint32_t call = 0;
};

/// For a get, its payload is the bytes. It is short, to fit one cache line of a shared-memory queue.
struct answer_frame {
  std::uint8_t kind = 9;
  std::uint8_t fault = 0;  // An errc, or zero.
  std::uint16_t size = 0;  // What a get asked for.
  std::uint32_t call = 0;
  std::uint64_t value = 0;  // An atomic's old value.
};

/// Its payload is a user's header that is too long for UCX, whose limit over RDMA is below the link's MTU.
struct header_frame {
  std::uint8_t kind = 10;
  std::uint8_t id = 0;
  padding<2> unused{};
  std::uint32_t sequence = 0;
};

/// The sender will access this region natively, and asks for a region_frame now and at its release.
struct watch_frame {
  std::uint8_t kind = 11;
  padding<7> unused{};
  std::uint64_t key = 0;
};

struct region_frame {
  std::uint8_t kind = 12;
  std::uint8_t live = 0;
  padding<6> unused{};
  std::uint64_t key = 0;
};

/// The sender has used up its send_budget, and asks for all the credit that it is owed.
using shortage_frame = bare_frame<13>;

/// The next of UCX's own tags is a synchronous one, which only a receive may take out of UCX.
struct sync_frame {
  std::uint8_t kind = 14;
  padding<7> unused{};
  tag_t tag = 0;
};

/// Part of an `outflow`. Its payload is the bytes and then one more, which is zero if they are void. Without
/// a payload it ends the flow early, with the `fault`.
struct piece_frame {
  std::uint8_t kind = 15;
  std::uint8_t fault = 0;  // An errc.
  padding<6> unused{};
  std::uint64_t flow = 0;
  std::uint64_t position = 0;
};

/// The payload of the next message above paced_above can be pulled under this name, unless that is zero.
struct offer_frame {
  std::uint8_t kind = 16;
  padding<3> unused{};
  std::uint32_t offer = 0;
};

/// Has an offer sent from its start as this flow, or for a flow of zero stops that.
struct pull_frame {
  std::uint8_t kind = 17;
  padding<3> unused{};
  std::uint32_t offer = 0;
  std::uint64_t flow = 0;
};

struct list_entry {
  [[nodiscard]] std::size_t size() const noexcept { return length; }

  std::uint64_t key = 0;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
};

/// Puts or gets of any size. Its payload is list entries, whose bytes all travel as one flow. Only puts are
/// answered.
struct list_frame {
  std::uint8_t kind = 18;
  std::uint8_t is_put = 0;
  std::uint8_t is_bulk = 0;  // See outflow::start().
  padding<1> unused{};
  std::uint32_t call = 0;
  std::uint64_t flow = 0;
};

/// What the target holds while it serves a list_frame with a payload of that size.
[[nodiscard]] constexpr std::int64_t list_cost(std::size_t size) noexcept {
  return 1024 + (2 * static_cast<std::int64_t>(size));
}

using control_frame =
    std::variant<hello_frame, credit_frame, close_frame, closed_frame, reset_frame, put_frame, get_frame,
                 atomic_frame, ping_frame, answer_frame, header_frame, watch_frame, region_frame,
                 shortage_frame, sync_frame, piece_frame, offer_frame, pull_frame, list_frame>;

/// Gives nothing unless the header is well-formed for a payload of that size.
[[nodiscard]] std::optional<control_frame> parse_control(const_buffer header,
                                                         std::size_t payload_size) noexcept;

}  // namespace coucx::detail
