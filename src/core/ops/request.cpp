#include "coucx/core/detail/ops/request.hpp"

namespace coucx::detail {

void grace_period::begin(requester& owner) noexcept {
  if (std::exchange(owner_, &owner) != nullptr) return;
  owner.or_fail([&] { owner.loop->add_timer(*this, clock::now() + owner.cancel_grace()); });
}

void request::done(status outcome) noexcept {
  finish(grace_.end() && outcome == errc::aborted ? errc::cancelled : outcome);
}

void request::cancel() noexcept { native_ == nullptr ? finish(errc::cancelled) : start_grace(); }

}  // namespace coucx::detail
