#pragma once

#include <algorithm>

#include "coucx/io/spinner.hpp"

namespace coucx::detail {

/// Decides whether a loop that has nothing to do keeps polling.
///
/// Spinning stops paying when messages are far apart, or when the peer needs this very core to answer.
/// Each spin that ends empty-handed therefore doubles the number of waits for which the loop sleeps at once.
class spinner {
 public:
  explicit spinner(loop_options chosen) noexcept : options(chosen) {}

  void begin(clock::time_point now) noexcept {
    waited_ = false;
    began_ = now;
    spinning_ = options.mode != progress_mode::sleep;
  }
  /// Begins anew, because something has arrived.
  void note_traffic(clock::time_point now) noexcept {
    if (waited_ && elapsed(now) < options.spin.get()) note_success();
    begin(now);
  }
  void note_success() noexcept { failures_ = 0; }

  [[nodiscard]] bool go_on(clock::time_point now) noexcept {
    if (options.mode == progress_mode::spin) return true;
    if (!spinning_) return false;
    if (!waited_ && to_skip_ > 0) {
      --to_skip_;
      return spinning_ = false;
    }
    waited_ = true;
    if (elapsed(now) < options.spin.get()) return true;
    to_skip_ = (1U << failures_) - 1;
    failures_ = std::min(failures_ + 1, 9U);
    return spinning_ = waited_ = false;
  }

  [[nodiscard]] bool spinning() const noexcept { return spinning_; }
  /// Whether the loop would spin, if it had to wait now.
  [[nodiscard]] bool willing() const noexcept { return spinning_ && to_skip_ == 0; }
  [[nodiscard]] clock::duration elapsed(clock::time_point now) const noexcept { return now - began_; }

  loop_options options;

 private:
  clock::time_point began_;
  bool spinning_ = false;
  bool waited_ = false;    // This spin has gone on long enough to count as a wait.
  unsigned failures_ = 0;  // In a row.
  unsigned to_skip_ = 0;
};

}  // namespace coucx::detail
