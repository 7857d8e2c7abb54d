#pragma once

#include "coucx/core/detail/wire/owned_waiter.hpp"
#include "coucx/coro/adapters.hpp"

namespace coucx::detail {

/// The time that a cancelled transfer has left. When it is up, the requester is aborted.
class grace_period final : timer {
 public:
  /// Does nothing if it has begun already.
  void begin(requester& owner) noexcept;
  /// Tells whether it had begun.
  bool end() noexcept {
    disarm();
    return std::exchange(owner_, nullptr) != nullptr;
  }

 private:
  void expire() noexcept override { owner_->abort(); }
  requester* owner_ = nullptr;
};

/// A waiter whose operation may become a transfer in flight.
class request : public owned_waiter, public transfer {
 public:
  explicit request(requester* owner) noexcept : owned_waiter(owner), transfer(owner) {}
  ~request() override { withdraw(); }

  void done(status outcome) noexcept override;
  [[nodiscard]] memory uses() const noexcept override { return memory::users; }
  void interrupt() noexcept override { cancel(); }
  [[nodiscard]] std::string_view awaited_as() const noexcept override { return name(); }
  void cancel() noexcept override;

 protected:
  [[gnu::always_inline]] void launched(ucs_status_ptr_t returned) noexcept {
    if (returned == nullptr) [[likely]] {
      status_ = {};
    } else if (pending()) {  // Otherwise UCX has called back already.
      track(*owner_, returned);
    }
  }

  void start_grace() noexcept { grace_.begin(*owner_); }

  /// For destruction in mid-await, when there is no time for a grace period.
  void withdraw() noexcept {
    if (native_ != nullptr) [[unlikely]]
      owner_->abort();
  }

 private:
  grace_period grace_;
};

/// One UCP call, which `submit` makes with the parameters that it is given.
template <std::invocable<ucp_request_param_t&> Submit, transfer::memory Uses>
class call_waiter final : public request {
 public:
  call_waiter(requester* owner, std::string_view name, const_buffer bytes, Submit submit)
      : request(owner), name_(name), bytes_(bytes), submit_(submit) {}

  void begin() noexcept override {
    if (!has_owner()) return;
    if (owner_->state().failed()) {
      status_ = owner_->state();
      return;
    }
    ucp_request_param_t param;
    prepare(param);
    use_memory(param, bytes_);
    launched(submit_(param));
  }
  [[nodiscard]] std::string_view name() const noexcept override { return name_; }
  [[nodiscard]] transfer::memory uses() const noexcept override { return Uses; }
  [[nodiscard]] std::ptrdiff_t weight() const noexcept override { return transfer_weight(bytes_.size()); }

 private:
  std::string_view name_;
  const_buffer bytes_;
  Submit submit_;
};

template <transfer::memory Uses = transfer::memory::users, std::invocable<ucp_request_param_t&> Submit>
[[nodiscard]] auto ucp_call(requester* owner, std::string_view name, const_buffer bytes,
                            Submit submit) noexcept {
  return wait_as<call_waiter<Submit, Uses>>(owner, name, bytes, submit);
}

/// Runs work of several steps that must not stop halfway, and treats it like a transfer in flight:
/// cancelling it starts a grace period, and destroying it, or its running out of memory, aborts the
/// requester.
class committed final : public scoped_op<committed, task<status>> {
 public:
  committed(requester& owner, task<status> work) : scoped_op(std::move(work)), owner_(&owner) {}
  committed(committed&&) = default;
  ~committed() override {
    if (suspended_) owner_->abort();
  }

  void cancel() noexcept override { grace_.begin(*owner_); }
  void on_suspend() noexcept { suspended_ = true; }
  void on_resume() noexcept { suspended_ = false; }

  status await_resume() {
    try {
      const status outcome = scoped_op::await_resume();
      return grace_.end() && outcome == errc::aborted ? errc::cancelled : outcome;
    } catch (const std::bad_alloc&) {
      owner_->abort();
      throw;
    }
  }

 private:
  requester* owner_;
  grace_period grace_;
  bool suspended_ = false;
};

}  // namespace coucx::detail
