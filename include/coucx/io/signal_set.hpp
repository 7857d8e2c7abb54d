#pragma once

#include <csignal>
#include <cstddef>
#include <initializer_list>

#include "coucx/coro/semaphore.hpp"
#include "coucx/io/detail/descriptor.hpp"

namespace coucx {

/// Catches signals for as long as it lives, whichever thread they reach, and lets a coroutine await them.
/// When the last set that names a signal is destroyed, the previous handler comes back.
/// @ingroup loop
class signal_set {
 public:
  /// Throws if a signal cannot be caught, or if the process already has 64 sets.
  explicit signal_set(std::initializer_list<int> signals);
  signal_set(const signal_set&) = delete;
  signal_set& operator=(const signal_set&) = delete;
  ~signal_set();

  /// Gives the number of a signal that arrived since the set was made, waiting for one if need be.
  /// Repeats of one signal may merge. Cancelling it is harmless. The set must outlive the await.
  task<int> wait();

 private:
  detail::descriptor doorbell_;
  std::size_t slot_ = 0;
  semaphore turn_{1};
};

}  // namespace coucx
