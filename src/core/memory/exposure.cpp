#include "coucx/core/detail/memory/exposure.hpp"

namespace coucx::detail {

native_keys exposure::keys(const transport_context& ucx, mutable_buffer bytes) {
  const std::lock_guard lock(mutex_);
  const auto make = [&] { return registration::exclusive(ucx, bytes); };
  native_keys made{ucx.purpose.kind, find_or_add(registrations_, ucx, make).remote_key()};
  if (!ucx.needs.cards) return made;
  if (slot_.cell == nullptr) slot_ = board_.show(name_);
  made.board = board_.remote_key(slot_, ucx);
  made.slot_address = reinterpret_cast<std::uintptr_t>(slot_.cell);
  return made;
}

void exposure::withdraw() noexcept {
  const std::lock_guard lock(mutex_);
  if (slot_.cell != nullptr) board_.erase(std::exchange(slot_, {}));
  registrations_.clear();
}

}  // namespace coucx::detail
