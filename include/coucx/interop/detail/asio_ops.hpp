#pragma once

#include <asio/any_io_executor.hpp>
#include <asio/associated_cancellation_slot.hpp>
#include <asio/dispatch.hpp>
#include <asio/executor_work_guard.hpp>
#include <exception>
#include <optional>

#include "coucx/base/detail/ref.hpp"
#include "coucx/io/event_loop.hpp"

namespace coucx::detail {

template <class T>
struct asio_signature {
  using type = void(std::exception_ptr, T);
  using arguments = std::tuple<std::exception_ptr, T>;
};
template <>
struct asio_signature<void> {
  using type = void(std::exception_ptr);
  using arguments = std::tuple<std::exception_ptr>;
};

/// Runs `Op` for an Asio handler: Asio's terminal cancellation reaches it, and it gives the handler's
/// arguments.
template <operation Op, class Slot>
class asio_op final : public scoped_op<asio_op<Op, Slot>, Op>, job {
  using base = scoped_op<asio_op, Op>;
  using arguments = asio_signature<value_of<Op>>::arguments;

 public:
  asio_op(Slot slot, Op&& op) : base(std::move(op)), slot_(slot) {}
  asio_op(asio_op&&) = default;
  ~asio_op() override { on_resume(); }

  bool start(std::coroutine_handle<> caller, cancel_scope& scope) {
    if (base::start(caller, scope)) return true;
    // Asio forbids completing inside the initiating function. Its own `post` would have to wait for our
    // loop to stop spinning, so the detour goes through ours.
    continuation_ = caller;
    scheduler::current().post(*this);
    return true;
  }

  arguments await_resume() {
    try {
      if constexpr (std::is_void_v<value_of<Op>>) {
        base::await_resume();
        return {};
      } else {
        return {nullptr, base::await_resume()};
      }
    } catch (...) {
      arguments failed;
      std::get<0>(failed) = std::current_exception();
      return failed;
    }
  }
  result<arguments> outcome() { return {std::in_place, await_resume()}; }

  void on_suspend() {
    listening_ = slot_.is_connected();
    if (!listening_) return;
    slot_.assign([this](::asio::cancellation_type type) {
      if ((type & ::asio::cancellation_type::terminal) != ::asio::cancellation_type::none) this->cancel();
    });
  }
  void on_resume() noexcept {
    if (std::exchange(listening_, false)) slot_.clear();
  }

 private:
  Slot slot_;
  bool listening_ = false;
};

/// Where a driver polls its loop.
struct asio_home : counted {
  explicit asio_home(::asio::any_io_executor where) : executor(std::move(where)) {}
  ::asio::any_io_executor executor;
  bool polling = false;
};

/// Calls a handler on its executor. The driver's own needs no work guard, nor a dispatch while it polls.
template <class Handler>
class asio_completion {
  using executor = ::asio::associated_executor_t<Handler, ::asio::any_io_executor>;

 public:
  asio_completion(ref<asio_home> home, Handler&& handler)
      : home_(std::move(home)), handler_(std::move(handler)) {
    const executor wanted = ::asio::get_associated_executor(handler_, home_->executor);
    if constexpr (std::is_same_v<executor, ::asio::any_io_executor>) {
      if (wanted == home_->executor) return;
    }
    elsewhere_.emplace(wanted);
  }

  template <class Arguments>
  void operator()(result<Arguments> got) {
    if (!elsewhere_ && home_->polling) {
      std::apply(std::move(handler_), std::move(*got));
      return;
    }
    const executor wanted = ::asio::get_associated_executor(handler_, home_->executor);
    ::asio::dispatch(wanted, [handler = std::move(handler_), arguments = std::move(*got)]() mutable {
      std::apply(std::move(handler), std::move(arguments));
    });
  }

 private:
  ref<asio_home> home_;
  Handler handler_;
  std::optional<::asio::executor_work_guard<executor>> elsewhere_;
};

}  // namespace coucx::detail
