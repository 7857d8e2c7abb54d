#pragma once

#include <concepts>

#include "coucx/core/detail/ops/request.hpp"
#include "coucx/core/remote_memory.hpp"

namespace coucx::detail {

/// Ends once the peer has served every access that was sent before.
task<status> await_served(connection& endpoint);

/// Why `what`, a put, get or atomic, must not go ahead.
[[nodiscard, gnu::always_inline]] inline status check_access(const connection& through,
                                                             const remote_region* target,
                                                             const control& what) noexcept {
  if (target == nullptr) return errc::invalid_handle;
  const bool atomic = what.kind == control::type::atomic;
  const status obstacle = target->obstacle(through, atomic ? feature::atomic : feature::rma);
  return obstacle.failed() ? obstacle : what.check(target->bounds);
}

[[gnu::always_inline]] inline void count_access(connection& through, const control& what) noexcept {
  const std::size_t size = what.kind == control::type::atomic ? what.size : what.second;
  what.kind == control::type::get ? through.count_received(size) : through.count_sent(size);
}

/// Performs an access that has been checked. A put reads `from`; a get writes `into`.
[[nodiscard, gnu::always_inline]] inline status access_mapped(remote_region& target, const control& what,
                                                              const const_buffer& from,
                                                              const mutable_buffer& into,
                                                              std::uint64_t& old_value) noexcept {
  std::byte* place = target.mapping.data() + what.offset;
  status outcome;
  if (what.kind == control::type::atomic) {
    old_value = apply_atomic(place, what);
    return outcome;
  }
  if (what.kind == control::type::put) {
    outcome = target.endpoint->context->copy({place, from.size()}, from);
    std::atomic_thread_fence(std::memory_order_release);
  } else {
    outcome = target.endpoint->context->copy(into, {place, into.size()});
    std::atomic_thread_fence(std::memory_order_acquire);
  }
  return target.mapping.live() ? outcome : errc::region_released;
}

/// An access on any path. A small served one waits for its answer here, as a transfer in flight.
class remote_access : public request, protected served_call {
 public:
  remote_access(connection* endpoint, remote_region* target, const control& what, const const_buffer& from,
                const mutable_buffer& room) noexcept
      : request(endpoint), served_call(room), target_(target), what_(what), from_(from) {}
  ~remote_access() override {
    if (served_call::linked()) [[unlikely]]
      owner_->abort();
  }

  void begin() override { delegate(launch()); }
  void cancel() noexcept override { served_call::linked() ? start_grace() : request::cancel(); }
  [[nodiscard]] std::string_view name() const noexcept override;
  [[nodiscard]] std::ptrdiff_t weight() const noexcept override {
    return transfer_weight(from_.size() + into.size());
  }
  [[nodiscard]] bool linger() noexcept override;

 private:
  /// Gives a coroutine if it takes one to do the rest.
  task<status> launch();
  void end(status answer) noexcept override;

  remote_region* target_;
  control what_;
  const_buffer from_;
};

template <class Result>
class access_waiter final : public remote_access {
 public:
  using remote_access::remote_access;
  Result value() const noexcept { return static_cast<Result>(old_value); }
};

/// `Derived` provides `what()`, and may hide `from()` and `into()`.
template <class Derived, class Result>
class access_op : public basic_op<Derived, access_waiter<Result>> {
 public:
  [[gnu::always_inline]] bool attempt() noexcept {
    const control what = self().what();
    if (endpoint_ == nullptr) [[unlikely]]
      return false;
    connection& endpoint = *endpoint_;
    endpoint.check_thread();
    if (check_access(endpoint, target_, what).failed() || !target_->mapping ||
        access_mapped(*target_, what, self().from(), self().into(), old_value_).failed()) [[unlikely]]
      return false;
    count_access(endpoint, what);
    return true;
  }

  access_waiter<Result> make_waiter() const noexcept {
    return {endpoint_, target_, self().what(), self().from(), self().into()};
  }
  Result value() const noexcept { return static_cast<Result>(old_value_); }
  [[nodiscard]] std::ptrdiff_t weight() const noexcept {
    return 4 + static_cast<std::ptrdiff_t>((self().from().size() + self().into().size()) / 256);
  }
  [[nodiscard]] static const_buffer from() noexcept { return {}; }
  [[nodiscard]] static mutable_buffer into() noexcept { return {}; }

 private:
  friend Derived;
  access_op(connection* endpoint, const remote_memory& target) noexcept
      : endpoint_(endpoint), target_(target.state()) {}
  const Derived& self() const noexcept { return static_cast<const Derived&>(*this); }

  connection* endpoint_;
  remote_region* target_;
  std::uint64_t old_value_ = 0;
};

/// A put if `Buffer` is const_buffer, and otherwise a get.
template <class Buffer>
class rma_op final : public access_op<rma_op<Buffer>, void> {
  static constexpr bool is_put = std::is_same_v<Buffer, const_buffer>;

 public:
  rma_op(connection* endpoint, const Buffer& local, const remote_memory& target, std::size_t offset) noexcept
      : access_op<rma_op, void>(endpoint, target), local_(local), offset_(offset) {}

  [[nodiscard]] control what() const noexcept {
    return {
        .kind = is_put ? control::type::put : control::type::get, .offset = offset_, .second = local_.size()};
  }
  [[nodiscard]] const_buffer from() const noexcept { return is_put ? const_buffer(local_) : const_buffer(); }
  [[nodiscard]] mutable_buffer into() const noexcept {
    if constexpr (is_put) {
      return {};
    } else {
      return local_;
    }
  }

 private:
  Buffer local_;
  std::size_t offset_;
};

/// `Result` is `T` for a fetching atomic, and otherwise void.
template <atomic_kind Kind, atomic_operand T, class Result>
class atomic_op final : public access_op<atomic_op<Kind, T, Result>, Result> {
  using bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

 public:
  atomic_op(connection* endpoint, const remote_memory& target, std::size_t offset, T operand,
            T comparand = 0) noexcept
      : access_op<atomic_op, Result>(endpoint, target),
        offset_(offset),
        operand_(static_cast<bits>(operand)),
        comparand_(static_cast<bits>(comparand)) {}

  [[nodiscard]] control what() const noexcept {
    return {.kind = control::type::atomic,
            .variant = static_cast<std::uint8_t>(Kind),
            .size = sizeof(T),
            .first = operand_,
            .offset = offset_,
            .second = comparand_};
  }

 private:
  std::size_t offset_;
  bits operand_;
  bits comparand_;
};

}  // namespace coucx::detail
