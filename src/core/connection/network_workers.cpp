#include "core/connection/network_workers.hpp"

#include <algorithm>

namespace coucx::detail {
namespace {

constexpr std::chrono::seconds kept_for(10);

/// UCX remembers every peer that a worker has had, and pairs at most 65,535 endpoints with each. Moving on to
/// a new worker bounds the former, and stays clear of the latter.
constexpr std::uint64_t endpoints_per_worker = 30'000;

}  // namespace

ref<worker_state> network_workers::get(const std::shared_ptr<reactor>& loop,
                                       const std::shared_ptr<context_state>& context,
                                       const transport_context& transports, std::uint64_t peer_id) {
  ref<worker_state> chosen;
  for (worker_state& each : current_) {
    if (each.state().failed() || each.pairing.made() >= endpoints_per_worker) {
      retire(each);
    } else if (!chosen && each.ucp == &transports && each.profile().id != peer_id) {
      chosen = ref(&each);
    }
  }
  if (!chosen) {
    chosen = make_ref<worker_state>(loop, context, transports, worker_role::network);
    current_.push_back(*chosen);
  }
  keep(chosen);
  return chosen;
}

void network_workers::keep(const ref<worker_state>& worker) {
  const auto found =
      std::ranges::find(keepers_, worker.get(), [](const keeper& each) { return each.worker.get(); });
  keeper& holder = found != keepers_.end() ? *found : keepers_.emplace_back(*this, worker);
  worker->loop->add_timer(holder, clock::now() + kept_for);
}

void network_workers::let_go(const worker_state& worker) noexcept {
  keepers_.remove_if([&](const keeper& each) { return each.worker.get() == &worker; });
}

void network_workers::retire(worker_state& worker) noexcept {
  worker.list_hook<worker_state>::unlink();
  let_go(worker);
}

}  // namespace coucx::detail
