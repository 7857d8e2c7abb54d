#include "coucx/core/detail/rma/access.hpp"

#include "core/rma/kernel_path.hpp"
#include "core/rma/native_path.hpp"
#include "core/rma/served_path.hpp"
#include "coucx/core/detail/rma/block_source.hpp"

namespace coucx::detail {
namespace {

task<status> access_mapped_in_turn(ref<remote_region> target, access_request what, const_buffer from,
                                   mutable_buffer into, std::uint64_t& old_value) {
  status outcome = co_await pass_fences(*target->link);
  if (outcome.ok()) outcome = check_access(*target->link, target.get(), what);
  co_return outcome.ok() ? access_mapped(*target, what, from, into, old_value) : outcome;
}

task<status> access_as_list(ref<remote_region> target, access_request what, const_buffer local) {
  struct one_block final : block_source {
    void rewind() override { is_read = false; }
    bool next(listed_block& into) override {
      into = only;
      return !std::exchange(is_read, true);
    }

    listed_block only;
    bool is_read = false;
  } blocks;
  blocks.only = {local, target.get(), what.offset};
  list_report report;
  const auto pin = region::pin_of(local.registration());
  const status waited = co_await pass_fences(*target->link);
  if (waited.failed()) co_return waited;
  if (what.kind == access_request::type::get)
    co_return co_await access_list(*target->link, blocks, what.kind, report);
  // A put must end whole, or else with its connection.
  committed whole(*target->link, access_list(*target->link, blocks, what.kind, report));
  co_return co_await whole;
}

}  // namespace

task<status> pass_fences(peer_link& link) {
  semaphore::permit turn;  // The next in line is only queued, so the caller still starts first.
  if (!link.outgoing(family::rma).in_use()) co_return {};
  co_return co_await link.outgoing(family::rma).take_turn(turn);
}

task<status> remote_access::launch() {
  if (!has_owner()) return {};
  auto& link = owner<peer_link>();
  status_ = check_access(link, target_.get(), what_);
  if (status_.failed()) return {};
  const bool is_atomic = what_.kind == access_request::type::atomic;
  const bool is_put = what_.kind == access_request::type::put;
  const bool suits_native = !target_->between_devices || !cpu_may_touch(is_put ? from_ : into);
  const bool is_native =
      (is_atomic ? target_->atomic_path : target_->path) == rma_path::native && suits_native;
  status_ = status::pending();
  count_access(link, what_);
  if (!is_native && what_.size > (target_->mapping ? mapped_at_once : link.path().segment_payload))
    return access_as_list(target_, what_, is_put ? from_ : const_buffer(into));
  if (target_->mapping && link.fenced()) return access_mapped_in_turn(target_, what_, from_, into, old_value);
  if (target_->mapping || what_.size == 0) {
    status_ = target_->mapping ? access_mapped(*target_, what_, from_, into, old_value) : status();
    return {};
  }
  if (is_native) return access_natively(target_, what_, from_, into, old_value);
  if (target_->calls->peer_is_busy() && !link.fenced()) status_ = try_kernel().value_or(status::pending());
  if (!pending()) return {};
  pin_memory(into);
  const bool can_be_rescued = !is_atomic && !is_put && kernel_can_read(*target_, into);
  if (!try_post_served(*target_, what_, from_, *this))
    return can_be_rescued ? access_as_list(target_, what_, into)
                          : access_served(*target_, what_, from_, into, old_value);
  if (can_be_rescued) target_->calls->watch_for_silence();
  return {};
}

std::optional<status> remote_access::try_kernel() const noexcept {
  if (what_.kind != access_request::type::get || !kernel_can_read(*target_, into)) return std::nullopt;
  const block_run whole{into, target_, what_.offset};
  return read_through_kernel({&whole, 1});
}

void remote_access::rescue() noexcept {
  const auto outcome = try_kernel();
  if (!outcome) return;
  served_call::unlink();
  end(*outcome);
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
