#pragma once

#include <exception>
#include <utility>
#include <variant>

#include "coucx/coro/operation.hpp"

namespace coucx {

/// Owns operations that run concurrently on this thread.
///
/// The first one that throws cancels the others, and join() rethrows its exception. To have a failure
/// stop a loop that spawns children, make that loop a child too.
///
/// A group that is destroyed before its children end destroys them on the spot, which aborts endpoints
/// that have transfers in flight. If that would hide an exception that nobody has seen, and no other
/// is unwinding the stack, it calls `std::terminate`.
/// @ingroup tasks
class task_group {
  class join_op;
  struct child_promise;

 public:
  /// @cond
  /// A coroutine that is a child itself, which saves the frame that spawn() wraps around an operation.
  struct child {
    using promise_type = child_promise;
    std::coroutine_handle<child_promise> frame;
  };
  void adopt(child unstarted) noexcept {
    child_promise& promise = unstarted.frame.promise();
    promise.group = this;
    promise.scope.requested = cancelled_;
    children_.push_back(promise);
    const detail::no_lingering spawning;
    unstarted.frame.resume();
  }
  /// @endcond

  task_group() = default;
  task_group(const task_group&) = delete;
  task_group& operator=(const task_group&) = delete;
  ~task_group();

  /// Starts `op` now, and returns once it first suspends or ends. Its value is dropped.
  template <operation Op>
  void spawn(Op op) {
    spawn(std::move(op), [](auto&& /*value*/) {});
  }

  /// Like spawn(Op), and passes the value to `sink`; `std::monostate` stands for void.
  template <operation Op, class Sink>
  void spawn(Op op, Sink sink) {
    adopt(run_child(std::move(op), std::move(sink)));
  }

  /// Cancels every child, including those spawned before the next join() ends.
  void cancel() noexcept;

  /// Waits until no child is left, then rethrows the first failure. The group can then be used again.
  /// Cancelling it cancels the children and still waits for them.
  [[nodiscard]] join_op join() noexcept;

  /// Whether no child is running.
  [[nodiscard]] bool empty() const noexcept { return children_.empty(); }

 private:
  struct child_promise : detail::recycled, detail::list_hook<> {
    child_promise() = default;
    ~child_promise() {
      unlink();
      if (group != nullptr && group->empty()) group->emptied_.notify_all();
    }
    child get_return_object() noexcept { return {std::coroutine_handle<child_promise>::from_promise(*this)}; }
    static std::suspend_always initial_suspend() noexcept { return {}; }
    static std::suspend_never final_suspend() noexcept { return {}; }
    static void return_void() noexcept {}
    void unhandled_exception() const noexcept { group->record_failure(); }
    detail::cancel_scope& coucx_scope() noexcept { return scope; }

    detail::cancel_scope scope;
    task_group* group = nullptr;
  };

  class join_op : public detail::awaitable<join_op>, detail::cancellable {
   public:
    explicit join_op(task_group& group) : group_(&group), wait_(group.emptied_.wait("join")) {}
    join_op(join_op&&) = default;
    virtual ~join_op() = default;
    bool start(std::coroutine_handle<> caller, detail::cancel_scope& scope);
    void await_resume();
    result<void> outcome();

   private:
    void cancel() noexcept override;

    task_group* group_;
    detail::cancel_scope inner_;
    detail::wait_list::wait_op wait_;
    detail::scope_entry entry_;
    bool cancelled_ = false;
  };

  template <operation Op, class Sink>
  static child run_child(Op op, Sink sink) {
    if constexpr (std::is_void_v<value_of<Op>>) {
      co_await op;
      sink(std::monostate());
    } else {
      sink(co_await op);
    }
  }

  void record_failure() noexcept;

  detail::list<child_promise> children_;
  detail::wait_list emptied_;
  std::exception_ptr failure_;
  bool cancelled_ = false;
  bool cut_short_ = false;  // A child ended because it was cancelled.
  bool joining_ = false;
};

inline task_group::join_op task_group::join() noexcept { return join_op(*this); }

}  // namespace coucx
