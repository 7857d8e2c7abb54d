#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <random>
#include <vector>

namespace perftest {

/// Where one block of a list lies on each side, in bytes.
struct block_places {
  std::size_t local = 0;
  std::size_t remote = 0;
};

/// A few lists, to be used in turn. On each side their blocks are drawn at random from twice as many, so that
/// none merge and they are not all in the cache.
inline std::vector<std::vector<block_places>> draw_lists(std::size_t blocks, std::size_t size) {
  std::minstd_rand random;
  std::vector<std::size_t> local(2 * blocks);
  std::iota(local.begin(), local.end(), 0);
  std::vector<std::size_t> remote = local;
  std::vector<std::vector<block_places>> lists(4);
  for (auto& list : lists) {
    std::ranges::shuffle(local, random);
    std::ranges::shuffle(remote, random);
    for (std::size_t i = 0; i < blocks; ++i) list.push_back({local[i] * size, remote[i] * size});
  }
  return lists;
}

}  // namespace perftest
