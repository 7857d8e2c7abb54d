#pragma once

// The work that coucx and iceoryx both do when they lend buffers.
//
//   lend_bw   the sender writes every byte, and the receiver reads every byte
//   lend_lat  a buffer goes each way, untouched

#include <cstdint>
#include <cstring>
#include <numeric>

#include "harness.hpp"

namespace harness {

/// How many buffers may be on their way.
inline constexpr std::size_t lent_at_once = 4;

inline void write_all(void* bytes, std::size_t size, std::uint64_t number) {
  std::memset(bytes, static_cast<int>(number % 256), size);
}

inline void read_all(const void* bytes, std::size_t size, std::uint64_t number) {
  const std::span words(static_cast<const std::uint64_t*>(bytes), size / sizeof(std::uint64_t));
  require(std::accumulate(words.begin(), words.end(), std::uint64_t{0}) ==
              words.size() * (number % 256) * 0x0101010101010101,
          "reading a buffer");
}

}  // namespace harness
