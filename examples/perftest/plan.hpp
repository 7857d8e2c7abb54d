#pragma once

#include <array>
#include <coucx/coucx.hpp>
#include <cstdint>
#include <string_view>
#include <vector>

namespace perftest {

enum class family : std::uint8_t { tag, stream, am, channel, rpc, put, get, put_list, get_list, fadd, cswap };

inline constexpr std::array<std::string_view, 11> family_names{
    "tag", "stream", "am", "channel", "rpc", "put", "get", "put_list", "get_list", "fadd", "cswap"};

inline constexpr std::size_t max_size = std::size_t{1} << 30;
inline constexpr std::uint32_t max_outstanding = 65536;
inline constexpr std::uint32_t max_peers = 4096;
inline constexpr std::uint32_t max_blocks = 1 << 24;

/// What the client tells the server, once.
struct plan {
  std::uint32_t outstanding = 1;
  std::uint32_t peers = 1;
  std::uint32_t blocks = 1;  // In a list.
  coucx::progress_mode progress = coucx::progress_mode::hybrid;
  family kind = family::tag;
  std::uint8_t bandwidth = 0;  // Flags are bytes, since any value may arrive.
  std::uint8_t allocated = 0;
  std::uint8_t verify = 0;
  std::uint8_t shared_worker = 0;
  std::uint8_t on_gpu = 0;
  std::array<std::uint8_t, 2> unused{};

  [[nodiscard]] std::string name() const {
    return std::string(family_names.at(static_cast<std::size_t>(kind))) + (bandwidth != 0 ? "_bw" : "_lat");
  }
  [[nodiscard]] bool one_sided() const { return kind >= family::put; }
  [[nodiscard]] bool is_list() const { return kind == family::put_list || kind == family::get_list; }
  /// Whether an iteration is two one-way trips, rather than one operation.
  [[nodiscard]] bool ping_pong() const { return bandwidth == 0 && kind <= family::put; }
  /// The other tests look at their memory with the CPU, or take it from a pool.
  [[nodiscard]] bool suits_gpu() const {
    return kind <= family::am || kind == family::get || is_list() || (kind == family::put && bandwidth != 0);
  }
};

/// What the client tells the server before each timed run.
struct round {
  std::uint64_t size = 0;
  std::uint64_t iterations = 0;
};

/// What only the client needs to know.
struct schedule {
  std::vector<std::size_t> sizes;
  std::uint64_t iterations = 0;  // Zero: as many as take `seconds`.
  std::uint64_t warmup = 100;
  double seconds = 1;
  bool json = false;
  bool on_demand = false;
};

}  // namespace perftest
