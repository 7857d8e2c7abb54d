#include "coucx/core/worker.hpp"

#include "core/connection/worker_state.hpp"
#include "core/ucx/version.hpp"

namespace coucx {
namespace {

detail::ref<detail::polled_worker> make_worker(event_loop& loop, const context& ucx, sharing mode) {
  using namespace detail;
  const bool one_peer = mode == sharing::one_peer;
  const auto& transports =
      ucx.state()->transports.get({one_peer ? context_kind::one_peer : context_kind::general});
  const auto made = make_ref<worker_state>(loop.state(), ucx.state(), transports,
                                           one_peer ? worker_role::one_peer : worker_role::many_peers);
  if (one_peer) made->light_beacon();
  return ref<polled_worker>(made.get());
}

}  // namespace

worker::worker(event_loop& loop, const context& ucx, sharing mode) : state_(make_worker(loop, ucx, mode)) {}

detail::worker_state& worker::state() const {
  if (!state_) detail::raise(errc::invalid_handle, "worker");
  return static_cast<detail::worker_state&>(*state_.get());
}

address worker::address() const { return state().own_address(); }

detail::worker_state& worker::running_state(std::string_view operation) const {
  if (state().state().failed()) detail::raise(state().state(), operation, state().label());
  state().touch();
  return state();
}

task<> worker::flush() {
  const auto endpoints = running_state("worker::flush").connections();
  for (const auto& each : endpoints) {
    const detail::status outcome = co_await each->flush();
    if (outcome.failed() && outcome != errc::closed) detail::raise(outcome, "flush", each->label());
  }
}

void worker::fence() {
  for (const auto& each : running_state("fence").connections()) each->fence();
}

bool worker::progress() { return running_state("worker::progress").poll(); }

bool worker::arm() {
  const ucs_status_t code = running_state("worker::arm").arm_transports();
  if (code != UCS_ERR_BUSY) detail::check(code, "worker::arm");
  return code == UCS_OK;
}

task<> worker::wait() {
  const detail::ref running(&running_state("worker::wait"));
  co_await running->progressed.wait("worker::wait");
}

std::string worker::to_string() const {
  return detail::ucx::printed_by(
      [native = state().native()](FILE* stream) { ucp_worker_print_info(native, stream); });
}

}  // namespace coucx
