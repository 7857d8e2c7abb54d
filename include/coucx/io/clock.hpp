#pragma once

#include <chrono>

namespace coucx {

/// The clock of every deadline.
/// @ingroup loop
using clock = std::chrono::steady_clock;

/// A length of time, made from any `std::chrono::duration`. One too long to represent means "never".
/// @ingroup loop
class duration {
 public:
  /// Negative lengths become zero.
  template <class Rep, class Period>
  constexpr duration(std::chrono::duration<Rep, Period> length) noexcept {
    constexpr std::chrono::hours century(24 * 365 * 100);
    if (std::chrono::duration<double>(length) >= century) {
      length_ = century;
    } else if (length > length.zero()) {
      length_ = std::chrono::ceil<clock::duration>(length);
    }
  }

  /// The length in the clock's units.
  [[nodiscard]] constexpr clock::duration get() const noexcept { return length_; }

 private:
  clock::duration length_{};
};

}  // namespace coucx
