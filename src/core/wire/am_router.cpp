#include "core/wire/am_router.hpp"

#include "coucx/core/detail/wire/peer_link.hpp"

namespace coucx::detail {
namespace {

[[gnu::always_inline]] inline ucs_status_t deliver(polled_worker& worker, peer_link* sender,
                                                   const arrival& message) noexcept {
  ucs_status_t verdict = message.verdict_if_dropped();
  if (sender != nullptr) {
    sender->or_fail([&] { verdict = sender->receive(message); });
  } else if (worker.role != worker_role::network && !worker.links().used_up()) {
    worker.or_fail([&] { verdict = worker.inbox.receive(worker.descriptors, message); });
  }
  return verdict;
}

[[gnu::noinline]] ucs_status_t on_any_message(void* to, const void* header, std::size_t header_size,
                                              void* data, std::size_t size,
                                              const ucp_am_recv_param_t* param) noexcept {
  const auto [worker, id] = *static_cast<const am_router::target*>(to);
  const auto has = [param](std::uint64_t flag) { return (param->recv_attr & flag) != 0; };
  arrival message{id,
                  {header, header_size},
                  data,
                  size,
                  has(UCP_AM_RECV_ATTR_FLAG_DATA) && worker->descriptors.have_room_for(size),
                  has(UCP_AM_RECV_ATTR_FLAG_RNDV),
                  has(UCP_AM_RECV_ATTR_FIELD_REPLY_EP) ? param->reply_ep : nullptr};
  peer_link* sender = worker->links().find(message.reply_to);
  if (sender == nullptr) [[unlikely]] {
    worker->meet(message);
    sender = worker->links().find(message.reply_to);
  }
  if (message.rendezvous && sender != nullptr) message.offer = sender->take_offer(size);
  return deliver(*worker, sender, message);
}

// The commonest kind of message gets a copy of deliver() from which the compiler drops the other cases.
ucs_status_t on_active_message(void* to, const void* header, std::size_t header_size, void* data,
                               std::size_t size, const ucp_am_recv_param_t* param) noexcept {
  const auto [worker, id] = *static_cast<const am_router::target*>(to);
  peer_link* sender = worker->links().sole();
  if (sender == nullptr || param->recv_attr != 0 || size + header_size > inbound::small)
    return on_any_message(to, header, header_size, data, size, param);
  return deliver(*worker, sender, {id, {header, header_size}, data, size, false, false, nullptr});
}

}  // namespace

am_router::am_router(polled_worker& worker) {
  // Every id gets a handler, since a message to one without can crash UCX.
  for (am_id id = am_id_count; id-- > 0;) {
    targets_.at(id) = {&worker, id};
    ucp_am_handler_param_t handler{};
    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                         UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
    handler.id = id;
    handler.flags = UCP_AM_FLAG_WHOLE_MSG;
    handler.cb = on_active_message;
    handler.arg = &targets_.at(id);
    check(ucp_worker_set_am_recv_handler(worker.native(), &handler), "ucp_worker_set_am_recv_handler");
  }
}

}  // namespace coucx::detail
