// The served path, on both sides, and the native path.

#include "coucx/core/detail/rma/access.hpp"

#include "core/ucx/version.hpp"

namespace coucx::detail {
namespace {

std::int64_t answer_cost(const control& message) noexcept { return message_cost(message.size); }

void enlist(connection& endpoint, served_call& call) noexcept {
  endpoint.last_call += endpoint.last_call == UINT32_MAX ? 2 : 1;
  call.id = endpoint.last_call;
  endpoint.calls.push_back(call);
}

void expect_answer(connection& endpoint, served_call& call, control& request) noexcept {
  request.call = call.id;
  endpoint.outgoing(family::rma).spend(answer_cost(request));
  ++call.unanswered;
}

/// A call that a coroutine makes. One more answer counts as outstanding until the last piece has been sent.
struct long_call final : served_call {
  explicit long_call(const mutable_buffer& room) noexcept : served_call(room) { unanswered = 1; }
  void end(status answer) noexcept override { answered.notify_all(fault = answer); }
  wait_list answered;
};

/// Sends `request` in pieces of one segment and waits for the answers. The target then handles each
/// piece inside UCX's callback, and never has to keep a region alive for a requester that has stalled.
task<status> converse(connection& endpoint, control request, const_buffer data, long_call& call,
                      semaphore::permit& turn) {
  flow& credit = endpoint.outgoing(family::rma);
  const bool is_put = request.kind == control::type::put;
  const bool in_pieces = is_put || request.kind == control::type::get;
  const std::size_t total = in_pieces ? request.second : 0;
  enlist(endpoint, call);

  status outcome;
  std::size_t position = 0;
  do {
    const std::size_t count = std::min(total - position, endpoint.segment_payload);
    if (in_pieces) request.first = position;
    if (request.kind == control::type::get) request.size = static_cast<std::uint16_t>(count);
    // A failure of one piece of a put is a failure of the last, so only that needs an answer.
    if (!is_put || position + count == total) {
      if (credit.credit() <= 0) outcome = co_await credit.admit(turn);
      if (outcome.failed()) break;
      expect_answer(endpoint, call, request);
    }
    const const_buffer piece = is_put ? data.slice(position, count) : const_buffer();
    auto send = ucp_call(&endpoint, "put", piece, [&](ucp_request_param_t& param) {
      param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
      param.flags = endpoint.am_flags | UCP_AM_SEND_FLAG_EAGER;
      const const_buffer header = request.bytes();
      return ucp_am_send_nbx(endpoint.native, control_am_id, header.data(), header.size(), piece.data(),
                             piece.size(), &param);
    });
    outcome = co_await status_of(send);
    position += count;
  } while (outcome.ok() && position < total);

  turn = {};
  endpoint.touch();
  if (call.linked() && --call.unanswered > 0) {
    if (outcome.ok()) outcome = endpoint.state;
    if (outcome.ok()) outcome = co_await status_of(call.answered.wait("remote access"));
    if (call.unanswered > 0) endpoint.fail(outcome);
  }
  call.unlink();
  endpoint.changed.notify_all();
  co_return outcome.ok() ? call.fault : outcome;
}

task<status> ask(connection& endpoint, control request, const_buffer data, mutable_buffer into,
                 std::uint64_t* old_value) {
  const auto pin = region::pin_of(data.registration() != nullptr ? data.registration() : into.registration());
  flow& credit = endpoint.outgoing(family::rma);
  semaphore::permit turn = credit.try_admit();
  if (!turn) {
    const status admitted = co_await credit.admit(turn);
    if (admitted.failed()) co_return admitted;
  }
  long_call call(into);
  committed conversation(endpoint, converse(endpoint, request, data, call, turn));
  const status outcome = co_await conversation;
  if (old_value != nullptr) *old_value = call.old_value;
  co_return outcome;
}

template <class Submit>
task<status> natively(ref<remote_region> target, const_buffer local, Submit submit) {
  auto call = ucp_call(target->endpoint.get(), "remote access", local, submit);
  co_return co_await status_of(call);
}

task<status> atomic_natively(ref<remote_region> target, control request, std::uint64_t& old_value) {
  connection& endpoint = *target->endpoint;
  // UCX would never complete it.
  if (!endpoint.context->options.shared_fate && !endpoint.rdma && !ucx::emulates_atomics_in_peer_mode()) {
    co_return status::from_value(UCS_ERR_UNSUPPORTED);
  }
  static constexpr std::array codes{UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_AND,  UCP_ATOMIC_OP_OR,
                                    UCP_ATOMIC_OP_XOR, UCP_ATOMIC_OP_SWAP, UCP_ATOMIC_OP_CSWAP};
  const ucp_atomic_op_t code = codes.at(request.variant);
  // For compare-and-swap, UCX takes the comparand as the operand and the new value in the reply.
  const std::uint64_t operand = code == UCP_ATOMIC_OP_CSWAP ? request.second : request.first;
  std::uint64_t reply = request.first;
  auto call = ucp_call(&endpoint, "atomic", {}, [&](ucp_request_param_t& param) {
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    param.datatype = ucp_dt_make_contig(request.size);
    param.reply_buffer = &reply;
    return ucp_atomic_op_nbx(endpoint.native, code, &operand, 1, target->bounds.address + request.offset,
                             target->rkey, &param);
  });
  const status outcome = co_await status_of(call);
  old_value = reply;
  co_return outcome;
}

task<status> access_natively(remote_region& target, const control& what, const_buffer from,
                             mutable_buffer into, std::uint64_t& old_value) {
  if (what.kind == control::type::atomic) return atomic_natively(ref(&target), what, old_value);
  const std::uint64_t address = target.bounds.address + what.offset;
  if (what.kind == control::type::put) {
    return natively(ref(&target), from, [&target, address, from](const ucp_request_param_t& param) {
      return ucp_put_nbx(target.endpoint->native, from.data(), from.size(), address, target.rkey, &param);
    });
  }
  return natively(ref(&target), into, [&target, address, into](const ucp_request_param_t& param) {
    return ucp_get_nbx(target.endpoint->native, into.data(), into.size(), address, target.rkey, &param);
  });
}

}  // namespace

task<status> remote_access::launch() {
  if (!has_owner()) return {};
  auto& endpoint = static_cast<connection&>(*owner_);
  status_ = check_access(endpoint, target_, what_);
  if (status_.failed()) return {};
  count_access(endpoint, what_);
  const bool atomic = what_.kind == control::type::atomic;
  if (target_->mapping) status_ = access_mapped(*target_, what_, from_, into, old_value);
  if (target_->mapping || (!atomic && what_.second == 0)) return {};

  status_ = status::pending();
  if ((atomic ? target_->atomic_path : target_->path) == rma_path::native)
    return access_natively(*target_, what_, from_, into, old_value);
  what_.key = target_->key;
  if (from_.size() > short_message || !from_.on_host() || into.size() > endpoint.segment_payload ||
      !endpoint.outgoing(family::rma).open())
    return ask(endpoint, what_, from_, into, &old_value);

  block copy = from_.size() != 0 ? block(from_.size()) : block();
  copy_host(copy.data(), from_.data(), from_.size());
  if (what_.kind == control::type::get) what_.size = static_cast<std::uint16_t>(into.size());
  pin_memory(into);
  enlist(endpoint, *this);
  expect_answer(endpoint, *this, what_);
  endpoint.post_control(what_, std::move(copy));
  endpoint.touch();
  return {};
}

bool remote_access::linger() noexcept {
  auto& endpoint = static_cast<connection&>(*owner_);
  return endpoint.state.ok() && endpoint.worker->linger([this] { return !pending(); });
}

void remote_access::end(status answer) noexcept {
  owner_->changed.notify_all();
  done(answer);
}

std::string_view remote_access::name() const noexcept {
  if (what_.kind == control::type::atomic) return "atomic";
  return what_.kind == control::type::put ? "put" : "get";
}

task<status> await_served(connection& endpoint) {
  return ask(endpoint, {.kind = control::type::ping}, {}, {}, nullptr);
}

void connection::serve(const control& request, const_buffer payload) noexcept {
  control answer{
      .kind = control::type::answer, .size = request.size, .call = request.call, .first = request.first};
  block data;
  const auto perform = [&](const extent& target) -> status {
    mutable_buffer bytes;
    if (const status fault = locate(request, payload.size(), target, bytes); fault.failed()) return fault;
    if (request.kind == control::type::put) return context->copy(bytes, payload);
    if (request.kind == control::type::get) {
      data = block(bytes.size());  // A copy, since the region may be released before UCX has sent it.
      return context->copy(data.bytes(), bytes);
    }
    answer.first = apply_atomic(bytes.data(), request);
    return {};
  };
  const status fault =
      request.kind == control::type::ping ? status() : context->regions.with(request.key, perform);
  if (fault.value() < 0) fail(fault);  // A device copy failed, and later pieces might not.
  if (request.call == 0 || state.failed()) return;
  answer.variant = static_cast<std::uint8_t>(fault.value());
  post_control(answer, std::move(data));
  if (queued_control > cap()) fail(errc::overflow);
}

void connection::on_answer(const control& answer, const_buffer payload) noexcept {
  outgoing(family::rma).grant(static_cast<std::uint64_t>(answer_cost(answer)));
  for (served_call& call : calls) {
    if (call.id != answer.call) continue;
    status outcome = status::from_value(answer.variant);
    if (payload.size() != 0) {
      if (extent{.size = call.into.size()}.check(answer.first, payload.size(), access::none).failed()) break;
      outcome = context->copy({call.into.data() + answer.first, payload.size(), call.into.type()}, payload);
    }
    if (outcome.failed()) call.fault = outcome;
    call.old_value = answer.first;
    if (--call.unanswered > 0) return;
    call.unlink();
    call.end(call.fault);
    return;
  }
  fail(errc::malformed);
}

}  // namespace coucx::detail
