#pragma once

#include "coucx/coro/adapters.hpp"
#include "coucx/coro/operation.hpp"
#include "coucx/io/detail/reactor.hpp"

namespace coucx::detail {

inline clock::time_point due_time(clock::time_point deadline) noexcept { return deadline; }
inline clock::time_point due_time(duration length) noexcept { return clock::now() + length.get(); }

template <class When>
class sleeper final : public waiter, timer {
 public:
  explicit sleeper(When when) noexcept : when_(when) {}
  void begin() override { reactor::current().add_timer(*this, due_time(when_)); }
  [[nodiscard]] std::string_view name() const noexcept override { return "sleep"; }

 private:
  void expire() noexcept override { finish(); }
  void cancel() noexcept override {
    disarm();
    finish(errc::cancelled);
  }

  When when_;
};

/// Inside, an expired deadline looks like any cancellation. It becomes a timeout only here, so code
/// that retries on its own timeouts does not mistake an outer one for them.
template <operation Op, class When>
class deadline_op final : public scoped_op<deadline_op<Op, When>, Op>, timer {
  using base = scoped_op<deadline_op, Op>;

 public:
  deadline_op(When when, Op&& op) : base(std::move(op)), when_(when) {}

  void on_suspend() { reactor::current().add_timer(*this, due_time(when_)); }
  void on_resume() noexcept { disarm(); }

  void cancel() noexcept override {
    disarm();
    expired_ = false;
    base::cancel();
  }

  value_of<Op> await_resume() {
    if (expired_) [[unlikely]]
      return resume_after_expiry();
    return base::await_resume();
  }

  result<value_of<Op>> outcome() {
    auto inner = base::outcome();
    if (expired_ && inner.error() == errc::cancelled) [[unlikely]]
      return make_error_code(errc::timed_out);
    return inner;
  }

 private:
  void expire() noexcept override {
    expired_ = !this->inner_.requested;
    this->inner_.request();
  }

  [[gnu::noinline]] value_of<Op> resume_after_expiry() {
    try {
      return base::await_resume();
    } catch (const error& failure) {
      if (failure.code() != errc::cancelled) throw;
      raise(errc::timed_out, failure.context());
    }
  }

  When when_;
  bool expired_ = false;
};

template <class When, operation Op>
auto limit(When when, Op op) {
  return deadline_op<Op, When>(when, std::move(op));
}

/// The conversion to a result moves outside, so that it too reports a timeout.
template <class When, operation Op>
auto limit(When when, result_op<Op> op) {
  return as_result(limit(when, std::move(op).unwrap()));
}

}  // namespace coucx::detail
