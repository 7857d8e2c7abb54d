#include "coucx/core/detail/rma/access.hpp"

#include "core/rma/native_path.hpp"
#include "core/rma/served_path.hpp"

namespace coucx::detail {
namespace {

task<status> access_mapped_in_turn(ref<remote_region> target, access_request what, const_buffer from,
                                   mutable_buffer into, std::uint64_t& old_value) {
  semaphore::permit turn;
  status outcome = co_await target->link->outgoing(family::rma).take_turn(turn);
  if (outcome.ok()) outcome = check_access(*target->link, target.get(), what);
  co_return outcome.ok() ? access_mapped(*target, what, from, into, old_value) : outcome;
}

}  // namespace

task<status> remote_access::launch() {
  if (!has_owner()) return {};
  auto& link = owner<peer_link>();
  status_ = check_access(link, target_, what_);
  if (status_.failed()) return {};
  count_access(link, what_);
  if (target_->mapping && link.fenced()) {
    status_ = status::pending();
    return access_mapped_in_turn(ref(target_), what_, from_, into, old_value);
  }
  if (target_->mapping) status_ = access_mapped(*target_, what_, from_, into, old_value);
  if (target_->mapping || what_.size == 0) return {};

  status_ = status::pending();
  const bool atomic = what_.kind == access_request::type::atomic;
  const bool suits =
      !target_->between_devices || !cpu_may_touch(what_.kind == access_request::type::put ? from_ : into);
  if ((atomic ? target_->atomic_path : target_->path) == rma_path::native && suits)
    return access_natively(ref(target_), what_, from_, into, old_value);
  pin_memory(into);
  return try_post_served(*target_, what_, from_, *this)
             ? task<status>()
             : access_served(*target_, what_, from_, into, old_value);
}

bool remote_access::linger() noexcept {
  auto& endpoint = owner<peer_link>();
  return endpoint.state().ok() && endpoint.worker->linger([this] { return !pending(); });
}

void remote_access::end(status answer) noexcept {
  owner_->changed.notify_all();
  done(answer);
}

std::string_view remote_access::name() const noexcept {
  if (what_.kind == access_request::type::atomic) return "atomic";
  return what_.kind == access_request::type::put ? "put" : "get";
}

}  // namespace coucx::detail
