#include "coucx/core/detail/memory/region.hpp"

namespace coucx::detail {

region::~region() {
  for (const node* each = registrations_; each != nullptr;) delete std::exchange(each, each->next);
}

ucp_mem_h region::find(const transport_context& ucx) const noexcept {
  const node* each = registrations_.load(std::memory_order_acquire);
  while (each != nullptr && &each->made.context() != &ucx) each = each->next;
  return each != nullptr ? each->made.native() : nullptr;
}

ucp_mem_h region::register_with(const transport_context& ucx) const noexcept {
  ucp_mem_h found = find(ucx);
  return found != nullptr ? found : add(ucx);
}

[[gnu::noinline]] ucp_mem_h region::add(const transport_context& ucx) const noexcept try {
  const std::lock_guard lock(registering_);
  if (find(ucx) == nullptr)
    registrations_.store(new node{{ucx, bytes}, registrations_}, std::memory_order_release);
  return find(ucx);
} catch (const std::exception&) {
  return nullptr;
}

void region::allocate(std::size_t size, memory_type type) {
  bytes = {nullptr, size, type, this};
  if (size == 0) return;
  registrations_ =
      new node{{context->transports.get({context_kind::device_copy}), bytes, UCP_MEM_MAP_ALLOCATE}, nullptr};
  bytes = {registrations_.load()->made.address(), size, type, this};
}

region::pin region::for_transfer(context_state& owner, const_buffer bytes) noexcept {
  std::unique_ptr<region> made(new (std::nothrow) region(owner.shared_from_this(), 0));
  if (!made) return pin_of(bytes.registration());
  made->bytes = {const_cast<std::byte*>(bytes.data()), bytes.size(), bytes.type()};
  made->underlying = pin_of(bytes.registration());
  return pin(made.release());
}

}  // namespace coucx::detail
