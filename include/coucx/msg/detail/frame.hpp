#pragma once

#include <cstdint>
#include <optional>

#include "coucx/core/detail/memory/region_table.hpp"
#include "coucx/core/detail/memory/shared_segment.hpp"
#include "coucx/core/detail/wire/credit.hpp"
#include "coucx/core/detail/wire/frame_variant.hpp"

namespace coucx::detail {

// Every active message on a channel's id but a batch has one of these frames as its header. The first byte is
// the frame's place in channel_frame. The first three carry a sequence number, as batches do, since several
// rails may reorder them. The others take effect on arrival.

/// Its payload is one large message.
struct large_frame {
  std::uint8_t kind = 0;
  padding<3> unused{};
  std::uint32_t sequence = 0;
};

/// One message in the sender's memory, for the receiver to copy, or else to read in place and then return.
struct loan_frame {
  std::uint8_t kind = 1;
  std::uint8_t in_place = 0;
  std::uint8_t also_returns = 0;  // Whether it stands for a returned_frame too.
  padding<1> unused{};
  std::uint32_t sequence = 0;
  std::uint32_t returned = 0;
  padding<4> also_unused{};
  std::uint64_t size = 0;
  std::uint64_t offset = 0;
  segment_name segment{};
};

struct end_frame {
  std::uint8_t kind = 2;
  std::uint8_t sender_failed = 0;
  padding<2> unused{};
  std::uint32_t sequence = 0;
};

/// The receiver has opened the channel.
struct open_frame {
  std::uint8_t kind = 3;
  padding<7> unused{};
  std::uint64_t credit = 0;
  std::uint64_t max_message_size = 0;
};

struct window_frame {
  std::uint8_t kind = 4;
  std::uint8_t widens = 0;  // Otherwise it returns the credit for what has been read.
  padding<6> unused{};
  std::uint64_t credit = 0;
};

/// The sender's lease, to see whether its memory can be mapped.
struct lease_frame {
  std::uint8_t kind = 5;
  padding<7> unused{};
  segment_name lease{};
};

using stop_frame = bare_frame<6>;  // The receiver has gone.
using ask_frame = bare_frame<7>;   // May a message be sent that the window or the budget has no room for?

/// Yes: a reader is waiting for the one with this number.
struct go_frame {
  std::uint8_t kind = 8;
  padding<3> unused{};
  std::uint32_t sequence = 0;
};

/// Whether the lease could be mapped.
struct mapped_frame {
  std::uint8_t kind = 9;
  std::uint8_t is_mapped = 0;
};
using repaid_frame = bare_frame<10>;  // The oldest loan has been copied.

/// The receiver has dropped the message with this number, which it was reading in place.
struct returned_frame {
  std::uint8_t kind = 11;
  padding<3> unused{};
  std::uint32_t sequence = 0;
};

using channel_frame =
    std::variant<large_frame, loan_frame, end_frame, open_frame, window_frame, lease_frame, stop_frame,
                 ask_frame, go_frame, mapped_frame, repaid_frame, returned_frame>;

/// Gives nothing unless the header is well-formed for a payload of that size.
[[nodiscard]] std::optional<channel_frame> parse_channel_frame(const_buffer header,
                                                               std::size_t payload_size) noexcept;

/// A batch has no header. Its payload is a sequence number, and then messages, each after its length.
using batch_sequence = std::uint32_t;
using batch_length = std::uint16_t;

[[nodiscard]] constexpr bool is_batch_size(std::size_t size) noexcept {
  return size > sizeof(batch_sequence) && size < rendezvous_threshold;
}

/// The largest message that travels in a batch.
inline constexpr std::size_t max_batched = rendezvous_threshold - 64;

/// What a batch or a large message of `size` bytes is charged. Large ones are fetched before they are read.
[[nodiscard]] constexpr std::int64_t channel_cost(std::size_t size) noexcept {
  return message_cost(size) + static_cast<std::int64_t>(size < rendezvous_threshold ? 0 : size);
}

class batch_reader {
 public:
  batch_reader() = default;
  /// The size must have passed is_batch_size().
  explicit batch_reader(const_buffer batch) noexcept
      : next_(batch.data() + sizeof(batch_sequence)), end_(batch.data() + batch.size()) {}

  /// False at the end, and where the batch is damaged.
  [[gnu::always_inline]] bool next(const std::byte*& data, std::size_t& size) noexcept {
    const auto left = static_cast<std::size_t>(end_ - next_);
    batch_length length = 0;
    if (left < sizeof(length)) return false;
    std::memcpy(&length, next_, sizeof(length));
    if (length > left - sizeof(length)) [[unlikely]]
      return false;
    data = next_ + sizeof(length);
    size = length;
    next_ = data + length;
    return true;
  }

  [[nodiscard]] bool at_end() const noexcept { return next_ == end_; }

 private:
  const std::byte* next_ = nullptr;
  const std::byte* end_ = nullptr;
};

}  // namespace coucx::detail
