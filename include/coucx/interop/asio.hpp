#pragma once

#include <fcntl.h>

#include <asio/any_io_executor.hpp>
#include <asio/associated_cancellation_slot.hpp>
#include <asio/async_result.hpp>
#include <asio/dispatch.hpp>
#include <asio/executor_work_guard.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <exception>
#include <memory>
#include <optional>

#include "coucx/base/detail/ref.hpp"
#include "coucx/io/event_loop.hpp"

namespace coucx {
namespace detail {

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
  using arguments = typename asio_signature<value_of<Op>>::arguments;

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

}  // namespace detail

/// Has Asio drive an event_loop, and makes coucx operations into Asio ones.
///
/// The executor's context must be run by one thread, and the loop must outlive the driver. The driver
/// counts as work for the context until it is stopped or destroyed.
/// @ingroup interop
class asio_driver {
 public:
  /// Starts driving `loop` on `executor`.
  asio_driver(const ::asio::any_io_executor& executor, event_loop& loop)
      : loop_(loop), home_(detail::make_ref<detail::asio_home>(executor)) {
    // Asio closes the descriptor that it is given.
    const int duplicate = ::fcntl(loop.descriptor(), F_DUPFD_CLOEXEC, 0);
    if (duplicate < 0) detail::raise_errno("asio_driver");
    watched_ = std::make_shared<::asio::posix::stream_descriptor>(executor, duplicate);
    watch(watched_, home_, loop);
  }
  asio_driver(const asio_driver&) = delete;
  asio_driver& operator=(const asio_driver&) = delete;
  ~asio_driver() = default;

  /// Stops driving the loop, which lets the context's `run()` return.
  void stop() noexcept { watched_.reset(); }

  /// Starts `op` as an Asio operation, for any completion token such as `asio::use_awaitable`.
  ///
  /// It completes with `void(std::exception_ptr, T)`, as `asio::co_spawn` does, and supports terminal
  /// cancellation, after which it fails with errc::cancelled.
  template <operation Op, class Token>
  auto async(Op op, Token&& token) {
    const auto initiate = [this](auto handler, Op started) {
      detail::asio_op running(::asio::get_associated_cancellation_slot(handler), std::move(started));
      loop_.spawn(std::move(running), detail::asio_completion(home_, std::move(handler)));
    };
    using signature = typename detail::asio_signature<value_of<Op>>::type;
    return ::asio::async_initiate<Token, signature>(initiate, token, std::move(op));
  }

 private:
  static void watch(const std::shared_ptr<::asio::posix::stream_descriptor>& watched,
                    const detail::ref<detail::asio_home>& home, event_loop& loop) {
    const auto on_readable = [weak = std::weak_ptr(watched), home, &loop](std::error_code failure) {
      const auto alive = weak.lock();
      if (failure || !alive) return;
      std::exception_ptr thrown;
      home->polling = true;
      try {
        loop.poll();
      } catch (...) {
        thrown = std::current_exception();
      }
      home->polling = false;
      watch(alive, home, loop);
      if (thrown) std::rethrow_exception(thrown);
    };
    watched->async_wait(::asio::posix::descriptor_base::wait_read, on_readable);
  }

  event_loop& loop_;
  detail::ref<detail::asio_home> home_;
  std::shared_ptr<::asio::posix::stream_descriptor> watched_;
};

}  // namespace coucx
