#pragma once

#include <array>
#include <atomic>
#include <list>
#include <mutex>

#include "coucx/core/detail/memory/registration.hpp"

namespace coucx::detail {

/// Shows the key of each live region in memory that stays registered. A peer can so tell that a region has
/// gone without our loop's help: through the kernel, or through a card, for which an access error would end
/// the connection. Thread-safe.
class liveness_board {
  struct page;

 public:
  struct slot {
    page* home = nullptr;
    std::atomic<std::uint64_t>* cell = nullptr;
  };

  [[nodiscard]] slot show(std::uint64_t key);
  void erase(slot shown) noexcept;
  [[nodiscard]] std::vector<std::byte> remote_key(slot shown, const transport_context& ucx);

 private:
  struct page {
    std::array<std::atomic<std::uint64_t>, 512> cells{};
    std::vector<registration> registrations;
  };

  std::mutex mutex_;
  std::list<page> pages_;
  std::vector<slot> free_;  // It has room for them all.
};

}  // namespace coucx::detail
