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

#include "coucx/io/event_loop.hpp"

namespace coucx {
namespace detail {

/// Lets Asio's terminal cancellation reach an operation while it is suspended.
template <operation Op, class Slot>
class slot_op final : public scoped_op<slot_op<Op, Slot>, Op> {
 public:
  slot_op(Slot slot, Op&& op) : scoped_op<slot_op, Op>(std::move(op)), slot_(slot) {}
  slot_op(slot_op&&) = default;
  ~slot_op() override { on_resume(); }

  void on_suspend() {
    suspended_ = true;
    listening_ = slot_.is_connected();
    if (!listening_) return;
    slot_.assign([this](::asio::cancellation_type type) {
      if ((type & ::asio::cancellation_type::terminal) != ::asio::cancellation_type::none) this->cancel();
    });
  }
  void on_resume() noexcept {
    if (std::exchange(listening_, false)) slot_.clear();
  }
  [[nodiscard]] bool suspended() const noexcept { return suspended_; }

 private:
  Slot slot_;
  bool suspended_ = false;
  bool listening_ = false;
};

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

template <class Op, class Handler>
task<> complete_for_asio(Op op, Handler handler, ::asio::any_io_executor fallback) {
  const auto work = ::asio::make_work_guard(::asio::get_associated_executor(handler, fallback));
  slot_op running(::asio::get_associated_cancellation_slot(handler), std::move(op));
  typename asio_signature<value_of<Op>>::arguments arguments;
  try {
    if constexpr (std::is_void_v<value_of<Op>>) {
      co_await running;
    } else {
      std::get<1>(arguments) = co_await running;
    }
  } catch (...) {
    std::get<0>(arguments) = std::current_exception();
  }
  auto call = [handler = std::move(handler), arguments = std::move(arguments)]() mutable {
    std::apply(std::move(handler), std::move(arguments));
  };
  // Asio forbids completing inside the initiating function. Its own `post` would have to wait for our
  // loop to stop spinning, so the detour goes through ours.
  if (!running.suspended()) co_await shielded(yield());
  ::asio::dispatch(work.get_executor(), std::move(call));
}

}  // namespace detail

/// Has Asio drive an event_loop, and makes coucx operations into Asio ones.
///
/// The executor's context must be run by one thread, and the loop must outlive the driver. The driver
/// counts as work for the context until it is stopped or destroyed.
/// @ingroup interop
class asio_driver {
 public:
  /// Starts driving `loop` on `executor`.
  asio_driver(const ::asio::any_io_executor& executor, event_loop& loop) : loop_(loop), executor_(executor) {
    // Asio closes the descriptor that it is given.
    const int duplicate = ::fcntl(loop.descriptor(), F_DUPFD_CLOEXEC, 0);
    if (duplicate < 0) detail::raise_errno("asio_driver");
    watched_ = std::make_shared<::asio::posix::stream_descriptor>(executor, duplicate);
    watch(watched_, loop);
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
      loop_.spawn(detail::complete_for_asio(std::move(started), std::move(handler), executor_),
                  [](result<> outcome) { outcome.value(); });
    };
    using signature = typename detail::asio_signature<value_of<Op>>::type;
    return ::asio::async_initiate<Token, signature>(initiate, token, std::move(op));
  }

 private:
  static void watch(const std::shared_ptr<::asio::posix::stream_descriptor>& watched, event_loop& loop) {
    const auto on_readable = [weak = std::weak_ptr(watched), &loop](std::error_code failure) {
      const auto alive = weak.lock();
      if (failure || !alive) return;
      try {
        loop.poll();
      } catch (...) {
        watch(alive, loop);
        throw;
      }
      watch(alive, loop);
    };
    watched->async_wait(::asio::posix::descriptor_base::wait_read, on_readable);
  }

  event_loop& loop_;
  ::asio::any_io_executor executor_;
  std::shared_ptr<::asio::posix::stream_descriptor> watched_;
};

}  // namespace coucx
