#pragma once

#include <future>
#include <memory>
#include <stop_token>

#include "coucx/io/detail/thread_ops.hpp"
#include "coucx/io/event_loop.hpp"

namespace coucx {

/// Awaits `op`, and cancels it when any thread requests a stop through `token`.
/// @ingroup threads
template <operation Op>
[[nodiscard]] auto with_stop_token(std::stop_token token, Op op) {
  return detail::stoppable_op<Op>(std::move(token), std::move(op));
}

/// From any thread, has `loop` call `make` and await the operation that it returns.
///
/// `make` lives until the operation ends, so a coroutine lambda may use its captures. If the loop is
/// destroyed first, the future reports a broken promise.
/// @ingroup threads
template <detail::operation_factory Make>
[[nodiscard]] std::future<detail::made_value<Make>> submit(event_loop& loop, Make make) {
  std::promise<detail::made_value<Make>> promise;
  auto future = promise.get_future();
  loop.post([&loop, make = std::move(make), promise = std::move(promise)]() mutable {
    loop.spawn(detail::fulfil(std::move(make), std::move(promise)), detail::ignore_result);
  });
  return future;
}

/// Like submit(), for a coroutine on another loop, where it resumes with the value or exception.
///
/// Cancelling it cancels the operation on `loop` and waits for it to end. Destroying it in mid-await
/// blocks until then, so that what `make` refers to is never used afterwards.
/// @ingroup threads
template <detail::operation_factory Make>
task<detail::made_value<Make>> run_on(event_loop& loop, Make make) {
  if (loop.state()->owned_by_caller()) co_return co_await make();
  std::promise<detail::made_value<Make>> promise;
  auto future = promise.get_future();
  std::stop_source stop;
  detail::remote_job job([&stop] { stop.request_stop(); });
  loop.post([&loop, ticket = job.make_ticket(), token = stop.get_token(), make = std::move(make),
             promise = std::move(promise)]() mutable {
    loop.spawn(detail::fulfil_for(std::move(ticket), token, std::move(make), std::move(promise)),
               detail::ignore_result);
  });
  co_await job.wait();
  co_return future.get();
}

/// Calls `work` on a thread that may block, and resumes on this loop with its value or exception.
///
/// Up to 64 such threads run at once. Cancelling it skips work that has not begun and waits for work
/// that has; destroying it in mid-await blocks until then.
/// @ingroup threads
template <std::invocable Work>
task<std::invoke_result_t<Work>> run_blocking(Work work) {
  std::packaged_task<std::invoke_result_t<Work>()> packaged(std::move(work));
  auto future = packaged.get_future();
  detail::remote_job job([] {});
  detail::send_to_pool(detail::make_mail([ticket = job.make_ticket(), &packaged]() mutable {
    if (ticket.begin()) packaged();
  }));
  co_await job.wait();
  co_return future.get();
}

}  // namespace coucx
