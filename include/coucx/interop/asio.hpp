#pragma once

#include <fcntl.h>

#include <asio/any_io_executor.hpp>
#include <asio/associated_cancellation_slot.hpp>
#include <asio/async_result.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <exception>
#include <memory>

#include "coucx/interop/detail/asio_ops.hpp"
#include "coucx/io/event_loop.hpp"

namespace coucx {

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
    using signature = detail::asio_signature<value_of<Op>>::type;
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
