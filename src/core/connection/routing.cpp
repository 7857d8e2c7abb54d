// How a worker routes active messages, and keeps those of senders that it has no endpoint to.

#include "coucx/core/detail/connection/connection.hpp"
#include "coucx/core/detail/connection/worker_state.hpp"

namespace coucx::detail {

void worker_state::set_handlers() {
  // Every id gets a handler, since a message to one without can crash UCX.
  for (am_id id = am_id_count; id-- > 0;) {
    routes_.at(id) = {this, id};
    ucp_am_handler_param_t handler{};
    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                         UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
    handler.id = id;
    handler.flags = UCP_AM_FLAG_WHOLE_MSG;
    handler.cb = on_active_message;
    handler.arg = &routes_.at(id);
    check(ucp_worker_set_am_recv_handler(native, &handler), "ucp_worker_set_am_recv_handler");
  }
}

[[gnu::always_inline]] inline ucs_status_t worker_state::deliver(connection* sender,
                                                                 const arrival& message) noexcept {
  bool stored = false;
  try {
    stored = sender != nullptr ? sender->receive(message) : receive_unnamed(message);
  } catch (const std::bad_alloc&) {
    sender != nullptr ? sender->fail(errc::no_resources) : drop_unnamed(errc::no_resources);
  }
  if (stored) return message.kept() ? UCS_INPROGRESS : UCS_OK;
  return message.rendezvous ? UCS_ERR_NO_MEMORY : UCS_OK;  // The sender of a rendezvous gets this status.
}

[[gnu::noinline]] ucs_status_t worker_state::on_any_message(void* to, const void* header,
                                                            std::size_t header_size, void* data,
                                                            std::size_t size,
                                                            const ucp_am_recv_param_t* param) noexcept {
  const auto [worker, id] = *static_cast<const route*>(to);
  const auto has = [param](std::uint64_t flag) { return (param->recv_attr & flag) != 0; };
  const arrival message{id,
                        {header, header_size},
                        data,
                        size,
                        has(UCP_AM_RECV_ATTR_FLAG_DATA),
                        has(UCP_AM_RECV_ATTR_FLAG_RNDV),
                        has(UCP_AM_RECV_ATTR_FIELD_REPLY_EP) ? param->reply_ep : nullptr};
  return worker->deliver(worker->sole != nullptr ? worker->sole : worker->sender_of(message), message);
}

// The commonest kind of message gets a copy of deliver() from which the compiler drops the other cases.
ucs_status_t worker_state::on_active_message(void* to, const void* header, std::size_t header_size,
                                             void* data, std::size_t size,
                                             const ucp_am_recv_param_t* param) noexcept {
  const auto [worker, id] = *static_cast<const route*>(to);
  if (worker->sole == nullptr || param->recv_attr != 0 || size + header_size > inbound::small)
    return on_any_message(to, header, header_size, data, size, param);
  return worker->deliver(worker->sole, {id, {header, header_size}, data, size, false, false, nullptr});
}

bool worker_state::receive_unnamed(const arrival& message) {
  if (one_peer && had_endpoint_) return false;
  const auto cost = message_cost(message.size, message.header.size());
  if (static_cast<std::size_t>(unnamed_cost_ + cost) > context->options.receive_limit) {
    drop_unnamed(errc::overflow);
    return false;
  }
  am_queue& queue = hub(message.id);
  unnamed_cost_ += cost;
  queue.push(inbound::make(native, message));
  return true;
}

// There is no endpoint to fail, so the next receive that finds nothing reports the loss.
void worker_state::drop_unnamed(status why) noexcept { unnamed_failure = why; }

void worker_state::am_taken(const inbound& message) noexcept {
  unnamed_cost_ -= message_cost(message.size, message.header().size());
}

void worker_state::hand_over_unnamed(connection& endpoint) {
  inbox_.for_each([&](am_queue& queue) {
    for (inbound& message : queue.messages()) {
      if ((!one_peer && message.reply_to != endpoint.native) || message.now == inbound::stage::fetching)
        continue;
      am_taken(message);
      endpoint.receive(inbound_queue::take(message));
    }
  });
}

}  // namespace coucx::detail
