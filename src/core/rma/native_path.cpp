#include "core/rma/native_path.hpp"

#include "core/ucx/version.hpp"
#include "coucx/core/detail/ops/outgoing_payload.hpp"
#include "coucx/core/detail/ops/request.hpp"

namespace coucx::detail {
namespace {

ucs_status_ptr_t submit_atomic(const remote_region& target, const access_request& what, std::uint64_t& reply,
                               ucp_request_param_t& param) noexcept {
  static constexpr std::array codes{UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_AND,  UCP_ATOMIC_OP_OR,
                                    UCP_ATOMIC_OP_XOR, UCP_ATOMIC_OP_SWAP, UCP_ATOMIC_OP_CSWAP};
  const ucp_atomic_op_t code = codes.at(std::to_underlying(what.operation));
  // For compare-and-swap, UCX takes the comparand as the operand and the new value in the reply.
  const std::uint64_t& operand = code == UCP_ATOMIC_OP_CSWAP ? what.comparand : what.operand;
  reply = what.operand;
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
  param.datatype = ucp_dt_make_contig(what.size);
  param.reply_buffer = &reply;
  return ucp_atomic_op_nbx(target.link->native(), code, &operand, 1, target.bounds.address + what.offset,
                           target.rkey.get(), &param);
}

}  // namespace

// Under shared fate, only a card can tell.
bool is_in_doubt(const remote_region& target) noexcept {
  if (!target.news || target.news->now != region_news::stage::asked) return false;
  return target.board_key ? clock::now() >= target.news->trusted_until : target.between_devices;
}

task<status> settle_doubt(remote_region& target) {
  peer_link& link = *target.link;
  status outcome;
  if (!target.board_key) {
    while (outcome.ok() && link.state().ok() && is_in_doubt(target))
      outcome = co_await status_of(link.changed.wait("remote access"));
    co_return outcome;
  }
  std::uint64_t shown = 0;
  auto read = ucp_call(&link, "remote access", {}, [&](const ucp_request_param_t& param) {
    return ucp_get_nbx(link.native(), &shown, sizeof(shown), target.slot_address, target.board_key.get(),
                       &param);
  });
  outcome = co_await status_of(read);
  if (outcome.failed()) co_return outcome;
  if (shown != target.key) target.news->now = region_news::stage::released;
  target.news->trusted_until = clock::now() + std::chrono::milliseconds(1);
  co_return outcome;
}

task<status> access_natively(ref<remote_region> target, access_request what, const_buffer from,
                             mutable_buffer into, std::uint64_t& old_value, bool has_had_its_turn) {
  peer_link& link = *target->link;
  const bool is_atomic = what.kind == access_request::type::atomic;
  // UCX would never complete it.
  if (is_atomic && !link.context->options.shared_fate && !ucx::has_atomics_in_peer_mode())
    co_return status::from_value(UCS_ERR_UNSUPPORTED);

  if (flow& order = link.outgoing(family::rma);
      !has_had_its_turn && (order.in_use() || is_in_doubt(*target))) {
    semaphore::permit turn;  // The next in line is only queued, so this access still starts first.
    status outcome = co_await order.admit(turn, 0);
    if (outcome.ok() && is_in_doubt(*target)) outcome = co_await settle_doubt(*target);
    if (outcome.failed()) co_return outcome;
  }
  if (target->news && target->news->now == region_news::stage::released) co_return errc::region_released;
  const bool is_put = what.kind == access_request::type::put;
  outgoing_payload payload;
  if (const status prepared = payload.prepare(link, {&from, 1}); prepared.failed()) co_return prepared;
  from = payload.whole();
  auto call =
      ucp_call(&link, "remote access", is_put ? from : const_buffer(into), [&](ucp_request_param_t& param) {
        if (is_atomic) return submit_atomic(*target, what, old_value, param);
        const std::uint64_t address = target->bounds.address + what.offset;
        return is_put
                   ? ucp_put_nbx(link.native(), from.data(), from.size(), address, target->rkey.get(), &param)
                   : ucp_get_nbx(link.native(), into.data(), into.size(), address, target->rkey.get(),
                                 &param);
      });
  co_return co_await status_of(call);
}

}  // namespace coucx::detail
