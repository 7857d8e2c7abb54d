#include "coucx/core/detail/memory/mapping_cache.hpp"

namespace coucx::detail {

ref<mapping> mapping_cache::get(const segment_name& name, bool writable) {
  if (const auto found = all_.find({name.key, writable}); found != all_.end())
    return found->second->name().size == name.size ? found->second : ref<mapping>();
  auto attached = shared_segment::attach(name, writable);
  if (!attached) return {};
  std::erase_if(all_, [](const auto& each) { return !each.second->live(); });
  constexpr std::size_t most = 512;
  if (all_.size() >= most) all_.erase(all_.begin());
  return all_.emplace(std::pair(name.key, writable), make_ref<mapping>(std::move(attached))).first->second;
}

}  // namespace coucx::detail
