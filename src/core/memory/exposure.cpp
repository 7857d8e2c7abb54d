#include "coucx/core/detail/memory/exposure.hpp"

namespace coucx::detail {

std::uint64_t exposure::live_cell() {
  const std::lock_guard lock(mutex_);
  if (slot_.cell == nullptr) slot_ = board_.show(name_);
  return reinterpret_cast<std::uintptr_t>(slot_.cell);
}

native_keys exposure::keys(const transport_context& ucx, mutable_buffer bytes) {
  const std::uint64_t cell = ucx.needs.cards ? live_cell() : 0;
  const std::lock_guard lock(mutex_);
  const auto make = [&] { return registration::exclusive(ucx, bytes); };
  native_keys made{ucx.purpose.kind, find_or_add(registrations_, ucx, make).remote_key()};
  if (!ucx.needs.cards) return made;
  made.board = board_.remote_key(slot_, ucx);
  made.slot_address = cell;
  return made;
}

void exposure::withdraw() noexcept {
  const std::lock_guard lock(mutex_);
  if (slot_.cell != nullptr) board_.erase(std::exchange(slot_, {}));
  registrations_.clear();
}

}  // namespace coucx::detail
