#pragma once

#include <memory>

#include "coucx/core/detail/wire/transfer.hpp"
#include "coucx/coro/adapters.hpp"

namespace coucx::detail {

/// The time that a cancelled transfer has left. When it is up, the requester is aborted.
class grace_period final : timer {
 public:
  explicit grace_period(requester& owner);

 private:
  void expire() noexcept override { owner_.abort(); }
  requester& owner_;
};

/// An awaited operation on a worker or an endpoint, which it keeps alive while suspended.
class request : public waiter, public transfer {
 public:
  explicit request(requester* owner) noexcept : transfer(owner) {}
  request(request&& other) noexcept : transfer(other.owner_) {}
  ~request() override { withdraw(); }

  void done(status outcome) noexcept override;
  [[nodiscard]] memory uses() const noexcept override { return memory::users; }
  void interrupt() noexcept override { cancel(); }
  [[nodiscard]] std::string_view awaited_as() const noexcept override { return name(); }
  void cancel() noexcept override;

  void pin() noexcept { pinned_ = ref<requester>(owner_); }
  /// Tells whether the operation has ended without suspending after all.
  [[nodiscard]] bool linger() noexcept {
    return owner_->linger([this] { return !pending(); });
  }
  [[nodiscard]] std::string_view peer() const noexcept {
    return owner_ != nullptr ? std::string_view(owner_->label) : std::string_view();
  }

 protected:
  /// False, with the status set, if the handle was empty.
  [[gnu::always_inline]] bool has_owner() noexcept {
    if (owner_ == nullptr) [[unlikely]] {
      status_ = errc::invalid_handle;
      return false;
    }
    owner_->check_thread();
    return true;
  }

  [[gnu::always_inline]] void launched(ucs_status_ptr_t returned) noexcept {
    if (returned == nullptr) [[likely]] {
      status_ = {};
    } else if (pending()) {  // Otherwise UCX has called back already.
      track(*owner_, returned);
    }
  }

  void start_grace() noexcept;

  /// For destruction in mid-await, when there is no time for a grace period.
  void withdraw() noexcept {
    if (native_ != nullptr) [[unlikely]]
      owner_->abort();
  }

 private:
  ref<requester> pinned_;
  std::unique_ptr<grace_period> grace_;
};

/// One UCP call, which `submit` makes with the parameters that it is given.
template <class Submit, transfer::memory Uses = transfer::memory::users>
class ucp_call final : public basic_op<ucp_call<Submit, Uses>, void, request> {
 public:
  ucp_call(requester* owner, std::string_view name, const_buffer bytes, Submit submit)
      : basic_op<ucp_call, void, request>(owner), name_(name), bytes_(bytes), submit_(submit) {}

  void begin() noexcept {
    if (!this->has_owner()) return;
    if (this->owner_->state.failed()) {
      this->status_ = this->owner_->state;
      return;
    }
    ucp_request_param_t param;
    this->prepare(param);
    this->use_memory(param, bytes_);
    this->launched(submit_(param));
  }
  [[nodiscard]] std::string_view name() const noexcept override { return name_; }
  [[nodiscard]] transfer::memory uses() const noexcept override { return Uses; }

 private:
  std::string_view name_;
  const_buffer bytes_;
  Submit submit_;
};

/// Runs work of several steps that must not stop halfway, and treats it like a transfer in flight:
/// cancelling it starts a grace period, and destroying it aborts the requester.
class committed final : public scoped_op<committed, task<status>> {
 public:
  committed(requester& owner, task<status> work) : scoped_op(std::move(work)), owner_(&owner) {}
  committed(committed&&) = default;
  ~committed() override {
    if (suspended_) owner_->abort();
  }

  void cancel() noexcept override {
    if (!grace_) grace_ = std::make_unique<grace_period>(*owner_);
  }
  void on_suspend() noexcept { suspended_ = true; }
  void on_resume() noexcept { suspended_ = false; }

  status await_resume() {
    const status outcome = scoped_op::await_resume();
    return std::exchange(grace_, nullptr) && outcome == errc::aborted ? errc::cancelled : outcome;
  }

 private:
  requester* owner_;
  std::unique_ptr<grace_period> grace_;
  bool suspended_ = false;
};

/// The share of the turn's budget that an inline transfer of `size` bytes uses.
[[nodiscard]] constexpr std::ptrdiff_t transfer_weight(std::size_t size) noexcept {
  return 32 + static_cast<std::ptrdiff_t>(size / 256);
}

}  // namespace coucx::detail
