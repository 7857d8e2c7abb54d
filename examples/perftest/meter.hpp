#pragma once

#include <coucx/coucx.hpp>
#include <cstdint>
#include <string>
#include <vector>

#include "plan.hpp"

namespace perftest {

/// Times a run. The mean comes from the total time. Percentiles come from single iterations, sampled so
/// sparsely that reading the clock adds about a hundredth to the total.
class meter {
 public:
  using stamp = coucx::clock::time_point;

  meter(const plan& test, round current, bool show_progress);

  /// Gives a stamp that is not zero if this iteration is to be timed.
  [[nodiscard]] stamp begin() noexcept { return --countdown_ == 0 ? take_stamp() : stamp(); }
  void end(stamp begun) {
    if (begun != stamp()) [[unlikely]]
      record(begun);
  }
  void stop() { stopped_ = coucx::clock::now(); }

  [[nodiscard]] double seconds() const { return std::chrono::duration<double>(stopped_ - started_).count(); }
  /// One JSON object, or one row of the table.
  [[nodiscard]] std::string report(const std::string& transport, bool json);
  [[nodiscard]] static std::string table_heading();

 private:
  stamp take_stamp() noexcept;
  void record(stamp begun);

  std::uint64_t countdown_ = 1;
  std::uint64_t stride_ = 1;
  std::uint64_t begun_ = 0;
  plan test_;
  round round_;
  bool show_progress_;
  std::vector<double> samples_us_;
  stamp started_;
  stamp last_shown_;
  stamp stopped_;
};

}  // namespace perftest
