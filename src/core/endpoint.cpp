#include "coucx/core/endpoint.hpp"

#include "core/connection/worker_state.hpp"
#include "core/ucx/version.hpp"
#include "coucx/io/timer.hpp"

namespace coucx {
namespace {

using detail::connection;
using pinned = detail::ref<connection>;

// These take the state, not the handle, which may be moved before the task starts.

void require(const pinned& state, std::string_view operation) {
  if (!state) detail::raise(errc::invalid_handle, operation);
  state->check_thread();
}

task<> run(pinned state, task<detail::status> (connection::*step)(), std::string_view operation) {
  require(state, operation);
  const detail::status outcome = co_await (state.get()->*step)();
  if (outcome.failed()) detail::raise(outcome, operation, state->label());
}

task<> close_within(pinned state, duration limit) {
  auto closing = with_timeout(limit, run(std::move(state), &connection::close, "close"));
  co_await closing;
}

task<std::error_code> until_closed(pinned state) {
  require(state, "closed");
  while (state->state().ok()) co_await state->changed.wait("closed");
  co_return state->state().code();
}

task<> put_then_notify(pinned state, const_buffer data, const remote_memory& target, std::size_t offset,
                       tag_t tag) {
  const bool needs_flush = target.path() == rma_path::native;
  co_await detail::rma_op(state.get(), data, target.state(), offset);
  if (needs_flush) co_await run(state, &connection::flush, "flush");
  const detail::envelope to{tag};
  co_await detail::send_op<detail::send_kind::tag>(state.get(), to, {});
}

}  // namespace

task<> detail::access_and_notify(ref<peer_link> link, block_source& blocks, access_request::type kind,
                                 std::optional<tag_t> tag) {
  const std::string_view name = kind == access_request::type::put ? "put" : "get";
  if (!link) raise(errc::invalid_handle, name);
  link->check_thread();
  list_report report;
  status outcome = co_await pass_fences(*link);
  if (outcome.ok()) outcome = co_await access_list(*link, blocks, kind, report);
  if (report.bad_block) {
    throw block_error(
        outcome.code(),
        std::string(name) + " of block " + std::to_string(*report.bad_block) + " with " + link->label(),
        *report.bad_block);
  }
  if (outcome.failed()) raise(outcome, name, link->label());
  count_access(*link, {.kind = kind, .size = report.size});
  const envelope to{tag.value_or(0)};
  if (tag) co_await send_op<send_kind::tag>(link.get(), to, {});
}

endpoint::endpoint(worker& local, const address& peer) : state_(local.state().pairing.endpoint_to(peer)) {
  state_->greet();
}

task<> endpoint::put_notify(const_buffer data, const remote_memory& target, std::size_t offset, tag_t tag) {
  return put_then_notify(pinned(state_.get()), data, target, offset, tag);
}

task<> endpoint::flush() { return run(pinned(state_.get()), &connection::flush, "flush"); }

task<> endpoint::close(duration limit) { return close_within(pinned(state_.get()), limit); }

task<std::error_code> endpoint::closed() { return until_closed(pinned(state_.get())); }

void endpoint::fence() {
  if (state().state().failed()) detail::raise(state().state(), "fence", peer_name());
  state().fence();
}

endpoint_counters endpoint::counters() const {
  endpoint_counters now = state().counters();
  now.pending_operations = state().waits().size();
  return now;
}

std::string endpoint::to_string() const {
  if (state().native() == nullptr) detail::raise(state().state(), "endpoint::to_string", peer_name());
  return detail::ucx::printed_by([this](FILE* stream) { ucp_ep_print_info(native_handle(), stream); });
}

}  // namespace coucx
