#include "coucx/core/detail/rma/watched_regions.hpp"

namespace coucx::detail {

ref<region_news> watched_regions::watch(sending_link& link, std::uint64_t key) {
  if (const auto found = live_.find(key); found != live_.end()) return found->second;
  auto news = make_ref<region_news>();
  live_.emplace(key, news);
  link.post_control(watch_frame{.key = key});
  link.touch();
  return news;
}

void watched_regions::on_frame(const region_frame& frame) noexcept {
  const auto found = live_.find(frame.key);
  if (found == live_.end()) return;
  region_news& news = *found->second;
  if (frame.live == 0) {
    news.now = region_news::stage::released;
    live_.erase(found);
  } else if (news.now == region_news::stage::asked) {
    news.now = region_news::stage::watched;
  }
}

}  // namespace coucx::detail
