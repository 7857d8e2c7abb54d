#pragma once

#include "coucx/core/detail/memory/liveness_board.hpp"

namespace coucx::detail {

/// What a peer needs to reach a region natively, through a worker of one of the owner's UCP contexts.
struct native_keys {
  context_kind kind = context_kind::general;
  std::vector<std::byte> region{};
  std::vector<std::byte> board{};  // For the region's slot on the liveness_board, if that context has cards.
  std::uint64_t slot_address = 0;
};

/// The registrations whose keys peers have been given. Our own transfers never use them, so nothing delays
/// their end. Thread-safe.
class exposure {
 public:
  /// `name` is the region's key.
  exposure(liveness_board& board, std::uint64_t name) noexcept : board_(board), name_(name) {}

  [[nodiscard]] native_keys keys(const transport_context& ucx, mutable_buffer bytes);
  /// The address of the region's slot on the liveness_board.
  [[nodiscard]] std::uint64_t live_cell();
  /// Once this returns, no card writes to the memory for a peer.
  void withdraw() noexcept;

 private:
  liveness_board& board_;
  const std::uint64_t name_;
  std::mutex mutex_;
  std::vector<registration> registrations_;
  liveness_board::slot slot_;
};

}  // namespace coucx::detail
