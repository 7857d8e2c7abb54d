#include "coucx/core/detail/wire/send_budget.hpp"

#include <algorithm>

#include "coucx/core/detail/wire/control.hpp"

namespace coucx::detail {

void send_budget::set_limit(std::uint64_t receive_limit) noexcept {
  limit_ = static_cast<std::int64_t>(
      std::clamp<std::uint64_t>(receive_limit, least_receive_limit, unlimited_credit));
  note_relief();
}

std::int64_t send_budget::share(bool for_channel) const noexcept {
  const std::int64_t part = limit_ / 4 / channel_count;
  return for_channel ? part : std::max(part, message_cost(rendezvous_threshold - 1, max_user_header));
}

std::int64_t send_budget::available_to(const account& owner) const noexcept {
  std::int64_t common = limit_ - (share(true) * channel_count) - (share(false) * std::int64_t{family_count});
  for (const account& each : accounts_) common -= std::max<std::int64_t>(each.held - share_of(each), 0);
  return std::max<std::int64_t>(common, 0) + std::max<std::int64_t>(share_of(owner) - owner.held, 0);
}

void send_budget::note_shortage(bool tell_peer) noexcept {
  is_short_ = true;
  if (tell_peer) scheduler::current().post(ask_peer_);
}

void send_budget::relieve() noexcept {
  is_short_ = false;
  for (account& each : accounts_) each.on_relief();
}

}  // namespace coucx::detail
