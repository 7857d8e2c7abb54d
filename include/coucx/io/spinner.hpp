#pragma once

#include "coucx/io/clock.hpp"

namespace coucx {

/// How the loop waits.
/// @ingroup loop
enum class progress_mode {
  spin,    ///< Never sleeps: the lowest latency, at the price of a whole core.
  hybrid,  ///< Spins briefly after traffic, for as long as that pays off, and otherwise sleeps.
  sleep,   ///< Sleeps as soon as there is nothing to do.
};

/// Settings of an event_loop.
/// @ingroup loop
struct loop_options {
  /// How the loop waits.
  progress_mode mode = progress_mode::hybrid;
  /// How long a hybrid loop spins after traffic.
  duration spin = std::chrono::microseconds(200);
};

}  // namespace coucx
