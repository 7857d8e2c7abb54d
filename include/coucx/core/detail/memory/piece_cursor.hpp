#pragma once

#include <algorithm>
#include <span>

#include "coucx/core/detail/memory/context_state.hpp"

namespace coucx::detail {

/// The most that is copied without giving the loop a turn.
inline constexpr std::size_t copy_slice = 512 << 10;

/// Treats pieces that have a `size()` as one run of bytes. It remembers its place, so going through them in
/// order takes linear time.
template <class Piece>
class piece_cursor {
 public:
  piece_cursor() = default;
  explicit piece_cursor(std::span<const Piece> pieces) noexcept : pieces_(pieces) {}

  /// Calls `use(piece, skipped, length, done)` for each part of the `count` bytes at `position`, until it
  /// fails. `skipped` bytes of the piece come before that part, and `done` bytes of the count.
  template <class Use>
  [[gnu::always_inline]] status visit(std::size_t position, std::size_t count, Use use) noexcept {
    if (position < start_) index_ = start_ = 0;
    for (std::size_t done = 0; done < count && index_ < pieces_.size();) {
      const Piece& piece = pieces_[index_];
      const std::size_t skipped = position + done - start_;
      if (skipped >= piece.size()) {
        start_ += piece.size();
        ++index_;
        continue;
      }
      const std::size_t length = std::min(piece.size() - skipped, count - done);
      if (const status outcome = use(piece, skipped, length, done); outcome.failed()) return outcome;
      done += length;
    }
    return {};
  }

  /// For pieces that are buffers. What does not fit is left out.
  status write(context_state& copier, std::size_t position, const const_buffer& from) noexcept {
    return visit(position, from.size(),
                 [&](const Piece& piece, std::size_t skipped, std::size_t length, std::size_t done) {
                   return copier.copy({piece.data() + skipped, length, piece.type()},
                                      {from.data() + done, length, from.type()});
                 });
  }
  status read(auto& copier, std::size_t position, const mutable_buffer& to) noexcept {
    return visit(position, to.size(),
                 [&](const Piece& piece, std::size_t skipped, std::size_t length, std::size_t done) {
                   return copier.copy({to.data() + done, length, to.type()},
                                      {piece.data() + skipped, length, piece.type()});
                 });
  }

 private:
  std::span<const Piece> pieces_;
  std::size_t index_ = 0;
  std::size_t start_ = 0;  // Of the piece with that index.
};

}  // namespace coucx::detail
