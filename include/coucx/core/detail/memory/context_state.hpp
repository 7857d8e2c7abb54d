#pragma once

#include <memory>

#include "coucx/core/config.hpp"
#include "coucx/core/context_options.hpp"
#include "coucx/core/detail/memory/liveness_board.hpp"
#include "coucx/core/detail/memory/region_table.hpp"
#include "coucx/core/detail/ucx/context_set.hpp"
#include "coucx/core/detail/ucx/memory_types.hpp"
#include "coucx/io/detail/descriptor.hpp"

namespace coucx::detail {

constexpr bool includes(feature set, feature wanted) noexcept {
  return (static_cast<unsigned>(set) & static_cast<unsigned>(wanted)) != 0;
}

class device_copier;

/// What is behind a context.
class context_state : public std::enable_shared_from_this<context_state> {
 public:
  context_state(config settings, const context_options& chosen);
  ~context_state();

  /// Copies with the CPU if both sides are host memory, and otherwise through UCX.
  [[gnu::always_inline]] status copy(const mutable_buffer& to, const const_buffer& from) noexcept {
    if (!cpu_may_touch(to) || !cpu_may_touch(from)) [[unlikely]]
      return copy_through_ucx(to, from);
    copy_host(to.data(), from.data(), from.size());
    return {};
  }

  status copy_through_ucx(mutable_buffer to, const_buffer from) noexcept;

  const context_options options;
  const fork_mark origin;
  context_set transports;
  region_table regions;
  liveness_board board;
  /// Whether `connect` or an `acceptor` has been left to choose a worker.
  std::atomic<bool> chooses_workers = false;

 private:
  std::mutex copier_mutex_;
  std::unique_ptr<device_copier> copier_;
};

/// Joins `pieces` in host memory at `to`.
[[nodiscard]] status gather(context_state& copier, std::span<const const_buffer> pieces,
                            std::byte* to) noexcept;
/// Spreads `from` over `pieces`, seen as one buffer. What does not fit is left out.
[[nodiscard]] status scatter(context_state& copier, const_buffer from,
                             std::span<const mutable_buffer> pieces) noexcept;

}  // namespace coucx::detail
