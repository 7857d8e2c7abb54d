#pragma once

#include <future>
#include <memory>
#include <stop_token>

#include "coucx/io/detail/remote_job.hpp"
#include "coucx/io/event_loop.hpp"

namespace coucx {
namespace detail {

template <class Make>
concept operation_factory = std::invocable<Make&> && operation<std::invoke_result_t<Make&>>;

template <class Make>
using made_value = value_of<std::invoke_result_t<Make&>>;

/// The factory lives in this frame, so a coroutine lambda may use its captures.
template <class Make>
task<> fulfil(Make make, std::promise<made_value<Make>> promise) {
  try {
    if constexpr (std::is_void_v<made_value<Make>>) {
      co_await make();
      promise.set_value();
    } else {
      promise.set_value(co_await make());
    }
  } catch (...) {
    promise.set_exception(std::current_exception());
  }
}

/// Lets a callback on any thread cancel `Op`, by mail to the loop that runs it.
template <operation Op>
class stoppable_op final : public scoped_op<stoppable_op<Op>, Op> {
 public:
  stoppable_op(std::stop_token token, Op&& op)
      : scoped_op<stoppable_op, Op>(std::move(op)), token_(std::move(token)) {}

  bool start(std::coroutine_handle<> caller, cancel_scope& scope) {
    if (token_.stop_requested()) this->cancel();
    return scoped_op<stoppable_op, Op>::start(caller, scope);
  }

  void on_suspend() {
    self_ = std::make_shared<stoppable_op*>(this);
    callback_ = std::make_unique<std::stop_callback<relay>>(
        token_, relay{reactor::current().shared_from_this(), self_});
  }
  void on_resume() noexcept {
    callback_.reset();
    self_.reset();
  }

 private:
  struct relay {
    std::shared_ptr<reactor> loop;
    std::weak_ptr<stoppable_op*> target;
    void operator()() const {
      loop->send(make_mail([target = target] {
        if (const auto op = target.lock()) (*op)->cancel();
      }));
    }
  };

  std::stop_token token_;
  std::shared_ptr<stoppable_op*> self_;
  std::unique_ptr<std::stop_callback<relay>> callback_;
};

template <class Make>
task<made_value<Make>> stoppable_call(std::stop_token token, Make make) {
  co_return co_await stoppable_op(std::move(token), make());
}

/// The ticket is a parameter, so it is dropped when the frame is, even if the loop destroys it early.
template <class Make>
task<> fulfil_for(remote_job::ticket ticket, std::stop_token token, Make make,
                  std::promise<made_value<Make>> promise) {
  if (!ticket.begin()) co_return;
  auto call = [&] { return stoppable_call(token, std::move(make)); };
  co_await fulfil(call, std::move(promise));
}

inline void ignore_result(result<> /*outcome*/) noexcept {}

}  // namespace detail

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
