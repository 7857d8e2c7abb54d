#include "core/connection/worker_source.hpp"

#include "core/connection/network_workers.hpp"

namespace coucx::detail {
namespace {

context_kind kind_of(route way) noexcept {
  if (way == route::same_host) return context_kind::same_host;
  return way == route::rdma ? context_kind::rdma : context_kind::tcp;
}

}  // namespace

std::string route_set::to_string() const {
  std::string text;
  for (const auto& [way, name] :
       {std::pair(route::same_host, "shared memory"), {route::rdma, "RDMA"}, {route::tcp, "TCP"}}) {
    if (has(way)) text.append(text.empty() ? "" : " and ").append(name);
  }
  return text.empty() ? "nothing" : text;
}

route_set worker_source::routes() const noexcept {
  route_set possible;
  for (const route way : all_routes) {
    if (context_->transports.offers(kind_of(way))) possible.add(way);
  }
  if (given_ && !given_->profile().may_share_memory()) possible.remove(route::same_host);
  return possible;
}

ref<worker_state> worker_source::get(const worker_needs& needs) const {
  if (given_) return given_;
  const bool over_tcp = needs.way == route::tcp;
  const transport_context& transports = context_->transports.get(
      {kind_of(needs.way), over_tcp ? needs.interface : "", over_tcp && needs.wide && can_be_wide()});
  // A sender that is killed blocks a shared-memory queue for every other. And under shared fate, only
  // stopping the worker takes a buffer back from UCX.
  if (needs.way == route::same_host || context_->options.shared_fate)
    return make_ref<worker_state>(loop_, context_, transports, worker_role::one_peer);
  return loop_->service<network_workers>().get(loop_, context_, transports, needs.peer_worker);
}

void worker_source::distrust(worker_state& worker) const {
  if (worker.role == worker_role::network) loop_->service<network_workers>().retire(worker);
}

}  // namespace coucx::detail
