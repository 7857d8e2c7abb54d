#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <unordered_map>

#include "coucx/base/buffer.hpp"
#include "coucx/core/rma.hpp"

namespace coucx::detail {

/// The rules of remote access, applied both by the requester and by a target that serves it.
struct extent {
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  access rights = access::none;
  memory_type type = memory_type::host;

  [[nodiscard]] status check(std::uint64_t offset, std::uint64_t length, access wanted) const noexcept {
    if (offset > size || length > size - offset) return errc::out_of_bounds;
    if ((static_cast<unsigned>(wanted) & ~static_cast<unsigned>(rights)) != 0) return errc::access_denied;
    return {};
  }

  [[nodiscard]] status check_atomic(std::uint64_t offset, std::uint64_t width) const noexcept {
    if (const status fault = check(offset, width, access::read_write); fault.failed()) return fault;
    return ((address + offset) & (width - 1)) == 0 ? status() : errc::misaligned;
  }
};

/// Hears of the end of the regions that it watches.
class release_watcher {
 public:
  virtual ~release_watcher() = default;
  /// Called on the thread that releases the region.
  virtual void on_released(std::uint64_t key) noexcept = 0;
};

/// The live regions of a context. Keys are random, so a stale one never finds a newer region. Thread-safe.
class region_table {
 public:
  void add(std::uint64_t key, const extent& region);
  /// Once this returns, no served access is touching the region.
  void remove(std::uint64_t key) noexcept;

  /// False if the region has gone already.
  [[nodiscard]] bool watch(std::uint64_t key, std::shared_ptr<release_watcher> watcher);
  void unwatch(std::uint64_t key, const std::shared_ptr<release_watcher>& watcher) noexcept;

  /// Keeps every region live while it exists.
  class reader {
   public:
    explicit reader(region_table& table) : table_(table), lock_(table.mutex_) {}

    /// Null if it has been released.
    [[nodiscard]] const extent* find(std::uint64_t key) noexcept {
      if (key == last_key_) return last_;
      const auto found = table_.regions_.find(last_key_ = key);
      return last_ = found != table_.regions_.end() ? &found->second.bounds : nullptr;
    }

   private:
    region_table& table_;
    std::shared_lock<std::shared_mutex> lock_;
    std::uint64_t last_key_ = 0;  // No region's.
    const extent* last_ = nullptr;
  };

 private:
  struct entry {
    extent bounds;
    std::set<std::shared_ptr<release_watcher>> watchers{};
  };

  std::shared_mutex mutex_;
  std::unordered_map<std::uint64_t, entry> regions_;
};

}  // namespace coucx::detail
