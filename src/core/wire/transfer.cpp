#include "coucx/core/detail/wire/transfer.hpp"

#include "coucx/core/detail/wire/requester.hpp"

namespace coucx::detail {

void transfer::use_memory(ucp_request_param_t& param, const_buffer bytes) noexcept {
  const region* given = bytes.registration();
  const bool registered = given != nullptr && given->context.get() == owner_->context;
  if (!registered && bytes.size() >= owner_->ucp->self_registered) {
    bytes = identified(bytes);
    memory_ = region::for_transfer(*owner_->context, bytes);
    bytes = {bytes.data(), bytes.size(), bytes.type(), memory_.get()};
  } else {
    pin_memory(bytes);
  }
  owner_->describe_memory(param, bytes);
}

void transfer::track(requester& owner, ucs_status_ptr_t returned) noexcept {
  owner_ = &owner;
  if (UCS_PTR_IS_PTR(returned)) {
    native_ = returned;
    owner.transfers.push_back(*this);
    owner.touch();
  } else {
    done(returned == nullptr ? status() : owner.explain(UCS_PTR_STATUS(returned)));
  }
}

void transfer::complete(void* native, ucs_status_t code) noexcept {
  ucp_request_free(native);
  native_ = nullptr;
  unlink();
  owner_->changed.notify_all();
  done(code == UCS_OK ? status() : owner_->explain(code));
}

void transfer::abandon(status why) noexcept {
  void* native = std::exchange(native_, nullptr);
  if (!owner_->context->origin.inherited()) {
    const bool is_in_use = memory_ && ucp_request_check_status(native) == UCS_INPROGRESS;
    if (!is_in_use || !owner_->keep_registration(std::move(memory_), native)) ucp_request_free(native);
  }
  unlink();
  done(why);
}

bool transfer_list::use_users_memory() const noexcept {
  for (const transfer& each : *this) {
    if (each.uses() == transfer::memory::users) return true;
  }
  return false;
}

void transfer_list::hand_to(requester& heir) noexcept {
  for (transfer& each : *this) {
    if (each.uses() != transfer::memory::own) continue;
    each.owner_ = &heir;
    heir.transfers.push_back(each);
  }
}

void transfer_list::abandon_all(status why) noexcept {
  while (!empty()) front().abandon(why);
}

void transfer_list::list_names(std::vector<std::string_view>& names) const {
  for (const transfer& each : *this) {
    if (!each.awaited_as().empty()) names.push_back(each.awaited_as());
  }
}

}  // namespace coucx::detail
