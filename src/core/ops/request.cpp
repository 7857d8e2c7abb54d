#include "coucx/core/detail/ops/request.hpp"

namespace coucx::detail {

grace_period::grace_period(requester& owner) : owner_(owner) {
  owner.loop->add_timer(*this, clock::now() + owner.context->options.cancel_grace.get());
}

void request::done(status outcome) noexcept {
  if (grace_) [[unlikely]] {
    grace_.reset();
    if (outcome == errc::aborted) outcome = errc::cancelled;
  }
  finish(outcome);
}

void request::cancel() noexcept { native_ == nullptr ? finish(errc::cancelled) : start_grace(); }

void request::start_grace() noexcept {
  if (!grace_) grace_ = std::make_unique<grace_period>(*owner_);
}

}  // namespace coucx::detail
