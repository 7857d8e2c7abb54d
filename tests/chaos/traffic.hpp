#pragma once

#include <coucx/coucx.hpp>
#include <cstdint>
#include <stdexcept>

namespace chaos {

/// A message was damaged, lost, repeated or out of order.
struct wrong_bytes : std::runtime_error {
  using runtime_error::runtime_error;
};

struct traffic_options {
  std::uint32_t seed = 0;
  bool is_server = false;
  /// Whether operations get deadlines short enough to expire, which sometimes aborts the connection.
  bool impatient = false;
  /// An endpoint on an explicit worker cannot receive tags.
  bool with_tags = true;
  /// After this long the connection is closed, perhaps with the traffic still running, or that is destroyed.
  coucx::duration life = std::chrono::hours(10);
  unsigned slowdown = 1;
};

/// Sends and checks every kind of traffic, in both directions, until the connection ends or it is
/// cancelled. `checked` counts the messages that were found right.
coucx::task<> run_traffic(coucx::context& ucx, coucx::buffer_pool& pool, coucx::endpoint& peer,
                          traffic_options options, std::uint64_t& checked);

}  // namespace chaos
