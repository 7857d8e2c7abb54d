#pragma once

#include <chrono>
#include <coucx/coucx.hpp>
#include <ctime>

namespace coucx::testing {

/// Finds the longest gap between the ticks of a short timer, which is how long something has held the loop.
class tick_watch {
 public:
  using milliseconds = std::chrono::duration<double, std::milli>;

  /// Ticks until it is cancelled.
  task<> run() {
    for (;;) {
      const auto began = clock::now();
      const milliseconds worked = thread_time();
      const auto slept = co_await as_result(sleep_for(period));
      longest = std::max<milliseconds>(longest, clock::now() - began);
      longest_at_work = std::max(longest_at_work, thread_time() - worked);
      slept.value();
    }
  }

  static constexpr std::chrono::microseconds period{200};
  milliseconds longest{};
  /// The same in the thread's own processor time, which leaves out waiting for a core.
  milliseconds longest_at_work{};

 private:
  static milliseconds thread_time() {
    timespec used{};
    ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
  }
};

}  // namespace coucx::testing
