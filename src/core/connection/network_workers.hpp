#pragma once

#include <list>

#include "core/connection/worker_state.hpp"

namespace coucx::detail {

/// A loop's network workers: normally one for each UCP context that its connections use.
///
/// A worker lives while it has connections, and for a while after it was last asked for, so that a program
/// that connects again and again does not pay for a new one each time.
class network_workers final : public resident {
 public:
  /// Never gives the worker whose id is `peer_id`, since UCX would connect each endpoint to itself.
  [[nodiscard]] ref<worker_state> get(const std::shared_ptr<reactor>& loop,
                                      const std::shared_ptr<context_state>& context,
                                      const transport_context& transports, std::uint64_t peer_id);
  /// Gives `worker` no more connections. Those that it has carry on.
  void retire(worker_state& worker) noexcept;

 private:
  struct keeper final : timer {
    keeper(network_workers& owner, ref<worker_state> kept) : workers(owner), worker(std::move(kept)) {}
    void expire() noexcept override { workers.let_go(*worker); }
    network_workers& workers;
    ref<worker_state> worker;
  };

  void keep(const ref<worker_state>& worker);
  void let_go(const worker_state& worker) noexcept;

  list<worker_state, worker_state> current_;
  std::list<keeper> keepers_;
};

}  // namespace coucx::detail
