#pragma once

#include <exception>
#include <utility>
#include <variant>

#include "coucx/coro/detail/resumption.hpp"
#include "coucx/coro/detail/wait_list.hpp"
#include "coucx/coro/operation.hpp"

namespace coucx {
namespace detail {

template <operation Op>
[[gnu::always_inline]] inline auto value_or_monostate(Op& ended) {
  if constexpr (std::is_void_v<value_of<Op>>) {
    ended.await_resume();
    return std::monostate();
  } else {
    return ended.await_resume();
  }
}

template <bool Race, class Ops>
class gather_op;

}  // namespace detail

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
  template <bool, class>
  friend class detail::gather_op;

 public:
  task_group() = default;
  task_group(const task_group&) = delete;
  task_group& operator=(const task_group&) = delete;
  ~task_group() {
    if (!succeeded()) abandon();
  }

  /// Starts `op` now, and returns once it first suspends or ends. Its value is dropped.
  template <operation Op>
  void spawn(Op op) {
    const detail::no_lingering spawning;
    launch(std::move(op), drop_value());
  }

  /// Like spawn(Op), and passes the value to `sink`; `std::monostate` stands for void.
  template <operation Op, class Sink>
  void spawn(Op op, Sink sink) {
    const detail::no_lingering spawning;
    launch(std::move(op), std::move(sink));
  }

  /// Cancels every child, including those spawned before the next join() ends.
  void cancel() noexcept;

  /// Waits until no child is left, then rethrows the first failure. The group can then be used again.
  /// Cancelling it cancels the children and still waits for them.
  [[nodiscard]] join_op join() noexcept;

  /// Whether no child is running.
  [[nodiscard]] bool empty() const noexcept { return children_.empty(); }

 private:
  struct member : detail::recycled, detail::list_hook<> {
    explicit member(task_group& owner) noexcept : group(owner) {
      scope.requested = owner.cancelled_;
      owner.children_.push_back(*this);
    }
    member(const member&) = delete;
    virtual ~member() {
      unlink();
      if (group.empty()) group.emptied_.notify_all();
    }

    task_group& group;
    detail::cancel_scope scope;
  };

  struct drop_value {
    void operator()(auto&& /*value*/) const noexcept {}
  };

  /// Deletes itself when its operation has ended.
  template <operation Op, class Sink>
  struct child final : member, detail::resumption<child<Op, Sink>> {
    child(task_group& owner, Op&& work, Sink&& taker)
        : member(owner), op(std::move(work)), sink(std::move(taker)) {}

    [[gnu::always_inline]] void start() noexcept {
      end_unless([this] { return op.start(this->handle(), scope); });
    }
    void resumed() noexcept {
      const detail::no_lingering ending;
      end_unless([] { return false; });
    }

    [[gnu::always_inline]] void end_unless(auto suspends) noexcept {
      try {
        if (suspends()) return;
        sink(detail::value_or_monostate(op));
      } catch (...) {
        group.record_failure();
      }
      delete this;
    }

    Op op;
    [[no_unique_address]] Sink sink;
  };

  class join_op : public detail::awaitable<join_op>, detail::cancellable {
   public:
    explicit join_op(task_group& group) : group_(&group), wait_(group.emptied_.wait("join")) {}
    join_op(join_op&&) = default;
    virtual ~join_op() = default;
    bool start(std::coroutine_handle<> caller, detail::cancel_scope& scope);
    void await_resume();
    result<void> outcome() {
      return detail::caught([this] { await_resume(); });
    }

   private:
    void cancel() noexcept override;

    task_group* group_;
    detail::cancel_scope inner_;
    detail::wait_list::wait_op wait_;
    detail::scope_entry entry_;
    bool cancelled_ = false;
  };

  template <class Op, class Sink>
  [[gnu::always_inline]] void launch(Op&& op, Sink sink) {
    (new child<Op, Sink>(*this, std::forward<Op>(op), std::move(sink)))->start();
  }
  [[nodiscard]] bool succeeded() const noexcept { return empty() && !failure_; }
  void record_failure() noexcept;
  /// Logs and forgets the failure, if it is a coucx::error.
  void dismiss_failed_operation();
  void abandon() noexcept;

  detail::list<member> children_;
  detail::wait_list emptied_;
  std::exception_ptr failure_;
  bool cancelled_ = false;
  bool cut_short_ = false;  // A child ended because it was cancelled.
  bool joining_ = false;
};

inline task_group::join_op task_group::join() noexcept { return join_op(*this); }

}  // namespace coucx
