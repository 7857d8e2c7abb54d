#include "meter.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <nlohmann/json.hpp>

namespace perftest {
namespace {

using namespace std::chrono_literals;
using microseconds = std::chrono::duration<double, std::micro>;

constexpr std::size_t max_samples = 1 << 20;

microseconds clock_cost() {
  static const microseconds cost = [] {
    constexpr int reads = 1000;
    const auto start = coucx::clock::now();
    auto last = start;
    for (int i = 0; i < reads; ++i) last = coucx::clock::now();
    return microseconds(last - start) / reads;
  }();
  return cost;
}

}  // namespace

meter::meter(const plan& test, round current, bool show_progress)
    : test_(test), round_(current), show_progress_(show_progress) {
  samples_us_.reserve(max_samples);
  clock_cost();
  last_shown_ = started_ = coucx::clock::now();
}

meter::stamp meter::take_stamp() noexcept {
  const stamp now = coucx::clock::now();
  begun_ += stride_;
  const microseconds each = microseconds(now - started_ + 1ns) / static_cast<double>(begun_);
  const auto unobtrusive = static_cast<std::uint64_t>(250 * clock_cost() / each);
  // The first few estimates are poor, so the stride at most doubles.
  countdown_ = stride_ = std::min(2 * stride_, 1 + std::max(unobtrusive, round_.iterations / max_samples));
  return now;
}

void meter::record(stamp begun) {
  const stamp now = coucx::clock::now();
  const double taken = std::max(0.0, (microseconds(now - begun) - clock_cost()).count());
  if (samples_us_.size() < max_samples) samples_us_.push_back(test_.ping_pong() ? taken / 2 : taken);
  if (!show_progress_ || now - last_shown_ < 1s) return;
  last_shown_ = now;
  const double elapsed = std::chrono::duration<double>(now - started_).count();
  std::printf("  %5.0f s  %lu of %lu iterations of %lu B, %.0f a second\n", elapsed, begun_,
              round_.iterations, round_.size, static_cast<double>(begun_) / elapsed);
}

std::string meter::table_heading() {
  return "      size  iterations     mean us      p50 us      p99 us    p99.9 us       msg/s        MB/s";
}

std::string meter::report(const std::string& transport, bool json) {
  std::ranges::sort(samples_us_);
  const auto percentile = [this](double share) {
    return samples_us_.at(static_cast<std::size_t>(share * static_cast<double>(samples_us_.size() - 1)));
  };
  // A ping-pong is two messages, except that RPC counts calls.
  const double trips = static_cast<double>(round_.iterations) * (test_.ping_pong() ? 2 : 1);
  const double latency = seconds() * 1e6 / trips;
  const double rate =
      (test_.kind == family::rpc ? static_cast<double>(round_.iterations) : trips) / seconds();
  const double bandwidth = rate * static_cast<double>(round_.size) * test_.blocks;
  if (json) {
    const nlohmann::ordered_json result{{"test", test_.name()},
                                        {"size", round_.size},
                                        {"blocks", test_.blocks},
                                        {"iterations", round_.iterations},
                                        {"outstanding", test_.outstanding},
                                        {"peers", test_.peers},
                                        {"transport", transport},
                                        {"ucx", coucx::ucx_version()},
                                        {"latency_us", latency},
                                        {"p50_us", percentile(0.5)},
                                        {"p99_us", percentile(0.99)},
                                        {"p999_us", percentile(0.999)},
                                        {"msg_per_s", rate},
                                        {"bytes_per_s", bandwidth}};
    return result.dump();
  }
  std::array<char, 160> row{};
  std::snprintf(row.data(), row.size(), "%10lu %11lu %11.3f %11.3f %11.3f %11.3f %11.0f %11.1f", round_.size,
                round_.iterations, latency, percentile(0.5), percentile(0.99), percentile(0.999), rate,
                bandwidth / 1e6);
  return row.data();
}

}  // namespace perftest
