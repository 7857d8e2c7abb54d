#pragma once

#include <concepts>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coucx/coro/adapters.hpp"
#include "coucx/coro/task_group.hpp"
#include "coucx/io/detail/reactor.hpp"

namespace coucx {

/// Runs coroutines, timers and UCX workers on one thread.
///
/// It belongs to the thread that last ran it, or at first to the one that made it. Use one loop per
/// thread. Only post() and stop() may be called from other threads.
/// @ingroup loop
class event_loop {
 public:
  /// Throws if descriptors have run out.
  explicit event_loop(loop_options options = {});
  event_loop(const event_loop&) = delete;
  event_loop& operator=(const event_loop&) = delete;
  /// Destroys spawned operations that have not ended, without calling their callbacks.
  ~event_loop();

  /// Runs the loop until `op` ends, and returns its value or throws its exception.
  /// stop() cancels `op`. It must not be called from inside the loop.
  template <operation Op>
  value_of<Op> run(Op op) {
    if constexpr (std::is_void_v<value_of<Op>>) {
      run_to_end(complete(std::move(op)));
    } else {
      std::optional<value_of<Op>> value;
      run_to_end(complete(std::move(op), value));
      return std::move(*value);
    }
  }

  /// Runs posted and spawned work until stop(), then cancels what was spawned and waits for it.
  void run();

  /// Ends the current run(), or the next if there is none. Thread-safe.
  void stop();

  /// Has the loop call `action`. An exception from it leaves run() or poll(). Thread-safe.
  template <std::invocable Action>
  void post(Action action) {
    reactor_->send(detail::make_mail(std::move(action)));
  }

  /// Starts `op` from plain code, and calls `done` with its coucx::result when it ends, which may be
  /// before this returns. Any other exception, from either, leaves run() or poll().
  template <operation Op, std::invocable<result<value_of<Op>>> Callback>
  void spawn(Op op, Callback done) {
    if (!reactor_->owned_by_caller()) [[unlikely]]
      reactor_->bind();
    spawned_->spawn(reporting<Op, Callback>(*this, std::move(op), std::move(done)));
  }

  /// A descriptor that is readable whenever poll() has work, timers included.
  /// With it, another event loop can drive this one.
  [[nodiscard]] int descriptor() const noexcept { return reactor_->fd(); }

  /// Does the work that is ready, without blocking and for about a millisecond at most.
  /// Call it whenever descriptor() is readable.
  void poll() { reactor_->poll(); }

  /// Changes how the loop waits.
  void set_mode(progress_mode mode) noexcept { reactor_->set_mode(mode); }

  /// One line for each operation, socket or set of timers that is being waited on.
  [[nodiscard]] std::vector<std::string> waits() const { return reactor_->describe(); }

  /// @cond
  [[nodiscard]] const std::shared_ptr<detail::reactor>& state() const noexcept { return reactor_; }
  /// @endcond

 private:
  template <class Op>
  static task<> complete(Op op) {
    co_await op;
  }
  template <class Op>
  static task<> complete(Op op, std::optional<value_of<Op>>& value) {
    value.emplace(co_await op);
  }

  /// Hands an operation's result to a callback, and any other exception to the loop.
  template <class Op, class Callback>
  class reporting {
   public:
    reporting(event_loop& loop, Op&& op, Callback&& done)
        : loop_(&loop), op_(std::move(op)), done_(std::move(done)) {}

    bool start(std::coroutine_handle<> caller, detail::cancel_scope& scope) {
      try {
        return op_.start(caller, scope);
      } catch (...) {
        std::exchange(loop_, nullptr)->rethrow_later();
        return false;
      }
    }
    void await_resume() {
      try {
        if (loop_ != nullptr) done_(op_.outcome());
      } catch (...) {
        loop_->rethrow_later();
      }
    }
    result<> outcome() {
      return detail::success_of([this] { await_resume(); });
    }

   private:
    event_loop* loop_;  // Null if the operation could not start.
    Op op_;
    Callback done_;
  };

  /// Has run() or poll() throw the exception that is being handled.
  void rethrow_later();
  void run_to_end(task<> main);
  task<> serve();

  std::shared_ptr<detail::reactor> reactor_;
  std::optional<task_group> spawned_{std::in_place};
  detail::cancel_scope* main_scope_ = nullptr;
  bool stop_pending_ = false;
};

}  // namespace coucx
