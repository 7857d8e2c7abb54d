#pragma once

#include <array>
#include <atomic>
#include <cstdint>

/// What this process has asked of its cards.
struct verbs_counts {
  std::atomic<std::uint64_t> registrations;
  std::atomic<std::uint64_t> work_requests;  // On send queues.
  /// The bytes that those moved, for the first two devices by name.
  std::array<std::atomic<std::uint64_t>, 2> bytes;
};

verbs_counts& verbs_so_far();
