#include "core/rma/release_notifier.hpp"

#include "coucx/base/log.hpp"

namespace coucx::detail {

void release_notifier::watch(std::uint64_t key) {
  watched_.insert(key);
  report(key, link_->context->regions.watch(key, shared_from_this()));
}

void release_notifier::stop() noexcept {
  context_state& context = *std::exchange(link_, nullptr)->context;
  if (context.origin.inherited()) return;
  for (const std::uint64_t key : watched_) context.regions.unwatch(key, shared_from_this());
}

void release_notifier::on_released(std::uint64_t key) noexcept try {
  const auto loop = loop_.lock();
  if (!loop) return;
  if (loop->owned_by_caller()) {
    report(key, false);
  } else {
    loop->send(make_mail([self = shared_from_this(), key] { self->report(key, false); }));
  }
} catch (const std::bad_alloc&) {
  log(log_level::warning,
      "no memory to tell a peer of a released region; an access to it will end its connection");
}

void release_notifier::report(std::uint64_t key, bool live) noexcept {
  if (!live) watched_.erase(key);
  if (link_ == nullptr || link_->state().failed()) return;
  link_->post_control(region_frame{.live = static_cast<std::uint8_t>(live), .key = key});
  link_->touch();
}

}  // namespace coucx::detail
