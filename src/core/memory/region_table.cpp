#include "coucx/core/detail/memory/region_table.hpp"

namespace coucx::detail {

void region_table::add(std::uint64_t key, const extent& region) {
  const std::lock_guard lock(mutex_);
  regions_.emplace(key, entry{region});
}

void region_table::remove(std::uint64_t key) noexcept {
  std::unique_lock lock(mutex_);
  const auto removed = regions_.extract(key);
  lock.unlock();
  if (!removed) return;
  for (const auto& each : removed.mapped().watchers) each->on_released(key);
}

bool region_table::watch(std::uint64_t key, std::shared_ptr<release_watcher> watcher) {
  const std::lock_guard lock(mutex_);
  const auto found = regions_.find(key);
  if (found != regions_.end()) found->second.watchers.insert(std::move(watcher));
  return found != regions_.end();
}

void region_table::unwatch(std::uint64_t key, const std::shared_ptr<release_watcher>& watcher) noexcept {
  const std::lock_guard lock(mutex_);
  if (const auto found = regions_.find(key); found != regions_.end()) found->second.watchers.erase(watcher);
}

}  // namespace coucx::detail
