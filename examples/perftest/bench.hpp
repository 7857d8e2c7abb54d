#pragma once

#include <coucx/coucx.hpp>
#include <optional>
#include <vector>

#include "draw.hpp"
#include "meter.hpp"
#include "plan.hpp"

namespace perftest {

/// One connection under test, and what is built on it.
struct link {
  coucx::endpoint peer;
  coucx::tag_t tag = 0;
  coucx::channel channel{};
  coucx::rpc_client rpc{};
  coucx::remote_memory remote{};
};

/// One side's connections and memory.
struct bench {
  bench(coucx::context& context, const plan& chosen)
      : ucx(context), test(chosen), pool(context, {.limit = 4 * max_size}) {}

  /// Makes room for messages of `bytes`. With verification, each operation in flight has room of its own.
  void resize(std::size_t bytes);
  [[nodiscard]] coucx::mutable_buffer outgoing(std::size_t slot) const { return part(0, slot); }
  [[nodiscard]] coucx::mutable_buffer incoming(std::size_t slot) const { return part(1, slot); }
  /// Where a slot lies in the incoming half, which is what the peer's RMA reaches.
  [[nodiscard]] std::size_t offset(std::size_t slot) const {
    return static_cast<std::size_t>(incoming(slot).data() - all.data());
  }

  coucx::context& ucx;
  plan test;
  std::optional<coucx::worker> shared;
  std::vector<link> links;
  coucx::buffer_pool pool;
  std::size_t size = 0;
  std::vector<std::byte> heap;
  coucx::local_memory memory;
  std::vector<std::vector<block_places>> lists;

 private:
  [[nodiscard]] coucx::mutable_buffer part(std::size_t half, std::size_t slot) const {
    return all.slice(((half * slots) + (slot % slots)) * stride,
                     size * (test.is_list() ? 2 * test.blocks : 1));
  }

  coucx::mutable_buffer all;
  std::size_t slots = 1;
  std::size_t stride = 0;
};

void clear(coucx::mutable_buffer bytes);

/// The two sides of one timed run.
coucx::task<> drive(bench& side, std::uint64_t iterations, meter& timing);
coucx::task<> respond(bench& side, std::uint64_t iterations);

}  // namespace perftest
