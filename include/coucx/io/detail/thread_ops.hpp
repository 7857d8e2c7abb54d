#pragma once

#include <future>
#include <memory>
#include <stop_token>

#include "coucx/coro/adapters.hpp"
#include "coucx/io/detail/remote_job.hpp"

namespace coucx::detail {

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

}  // namespace coucx::detail
