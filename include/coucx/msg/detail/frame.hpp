#pragma once

#include <cstdint>
#include <optional>

#include "coucx/core/detail/memory/region_table.hpp"
#include "coucx/core/detail/memory/shared_segment.hpp"
#include "coucx/core/detail/wire/credit.hpp"

namespace coucx::detail {

/// The header of every active message on a channel's id but a batch. It is cut short after the last field in
/// use.
struct frame {
  enum class type : std::uint32_t {
    // These carry a sequence number, since several lanes may reorder them.

    single,  // payload: one large message
    loan,    // One large message for the receiver to copy. first: its size; second: its offset in `segment`
    end,     // first: whether the sender failed
    // These take effect on arrival.
    open,    // first: more credit; second: the largest message that the receiver takes
    credit,  // first: the amount
    stop,    // The receiver has gone.
    ask,     // May a message larger than the window be sent?
    go,      // Yes, once: a reader is waiting.
    offer,   // segment: the sender's lease, to see whether its memory can be mapped
    accept,  // It can.
    repaid,  // The oldest loan has been copied.
  };

  type kind = type::single;
  std::uint32_t sequence = 0;
  std::uint64_t first = 0;
  std::uint64_t second = 0;
  segment_name segment{};

  [[nodiscard]] bool sequenced() const noexcept { return kind <= type::end; }

  [[nodiscard]] const_buffer bytes() const noexcept {
    if (kind == type::single) return {this, offsetof(frame, first)};
    return {this, segment.inode != 0 ? sizeof(frame) : offsetof(frame, segment)};
  }

  /// Gives nothing unless the header is well-formed for a payload of that size.
  [[nodiscard]] static std::optional<frame> parse(const_buffer header, std::size_t payload_size) noexcept;
};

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
