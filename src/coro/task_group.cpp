#include "coucx/coro/task_group.hpp"

#include <string>

#include "coucx/base/log.hpp"

namespace coucx {

void task_group::abandon() noexcept {
  while (!children_.empty()) delete &children_.front();
  if (failure_ && !joining_ && std::uncaught_exceptions() == 0) {
    try {
      std::rethrow_exception(failure_);
    } catch (...) {
      std::terminate();  // From a handler, so that the runtime prints the exception.
    }
  }
}

void task_group::cancel() noexcept {
  cancelled_ = true;
  for (auto& each : children_) each.scope.request();
}

void task_group::record_failure() noexcept {
  std::string_view text = "an exception of unknown type";
  try {
    throw;
  } catch (const std::exception& failure) {
    const auto* ours = dynamic_cast<const error*>(&failure);
    if (cancelled_ && ours != nullptr && ours->code() == errc::cancelled) {
      cut_short_ = true;
      return;
    }
    text = failure.what();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the default text describes it
  }
  if (failure_) {
    detail::log(log_level::warning, {"a task group that had already failed also caught: ", text});
  } else {
    failure_ = std::current_exception();
    cancel();
  }
}

void task_group::dismiss_failed_operation() {
  try {
    if (failure_) std::rethrow_exception(failure_);
  } catch (const error& failure) {
    const bool repeats = failure.code() == errc::closed || failure.code() == errc::peer_lost;
    detail::log(repeats ? log_level::info : log_level::warning,
                {"when_any gave a value, and also caught: ", failure.what()});
    failure_ = nullptr;
  } catch (...) {  // NOLINT(bugprone-empty-catch): join() rethrows it
  }
}

bool task_group::join_op::start(std::coroutine_handle<> caller, detail::cancel_scope& scope) {
  group_->joining_ = true;
  if (scope.requested) cancel();
  if (group_->empty()) return false;
  entry_.enter(scope, *this);
  return wait_.start(caller, inner_);
}

void task_group::join_op::cancel() noexcept {
  cancelled_ = true;
  group_->cancel();
}

void task_group::join_op::await_resume() {
  entry_.leave();
  group_->joining_ = false;
  group_->cancelled_ = false;
  const bool cut_short = std::exchange(group_->cut_short_, false);
  if (group_->failure_) std::rethrow_exception(std::exchange(group_->failure_, nullptr));
  if (cancelled_ && cut_short) detail::raise(errc::cancelled, "join");
}

}  // namespace coucx
