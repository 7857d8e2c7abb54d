#pragma once

#include <uv.h>

#include <exception>
#include <memory>
#include <utility>

#include "coucx/io/event_loop.hpp"

namespace coucx {

/// Has libuv drive an event_loop, which must outlive the driver. Start operations with event_loop::spawn().
///
/// The driver keeps `uv_run` going until it is stopped or destroyed. As with any libuv handle, the libuv
/// loop must run once more after that before `uv_loop_close`.
/// @ingroup interop
class uv_driver {
 public:
  /// Starts driving `loop` on `host`.
  uv_driver(uv_loop_t* host, event_loop& loop) : loop_(loop) {
    auto handle = std::make_unique<uv_poll_t>();
    if (const int code = uv_poll_init(host, handle.get(), loop.descriptor()); code != 0) {
      throw error({-code, std::system_category()}, "uv_poll_init");
    }
    handle_ = handle.release();
    handle_->data = this;
    uv_poll_start(handle_, UV_READABLE, on_readable);
  }
  uv_driver(const uv_driver&) = delete;
  uv_driver& operator=(const uv_driver&) = delete;
  /// Calls `std::terminate` if rethrow() has an exception that nobody has seen.
  ~uv_driver() {
    stop();
    if (failure_ && std::uncaught_exceptions() == 0) std::terminate();
  }

  /// Stops driving the loop.
  void stop() noexcept {
    if (handle_ == nullptr) return;
    uv_close(reinterpret_cast<uv_handle_t*>(std::exchange(handle_, nullptr)),
             [](uv_handle_t* closed) { delete reinterpret_cast<uv_poll_t*>(closed); });
  }

  /// An exception from event_loop::poll() cannot pass through libuv, so it makes `uv_run` return instead.
  /// Call this afterwards to throw it.
  void rethrow() {
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  static void on_readable(uv_poll_t* handle, int /*status*/, int /*events*/) noexcept {
    auto& self = *static_cast<uv_driver*>(handle->data);
    try {
      self.loop_.poll();
    } catch (...) {
      self.failure_ = std::current_exception();
      uv_stop(handle->loop);
    }
  }

  event_loop& loop_;
  uv_poll_t* handle_ = nullptr;
  std::exception_ptr failure_;
};

}  // namespace coucx
