#pragma once

#include <concepts>

#include "coucx/core/detail/ops/request.hpp"
#include "coucx/core/detail/rma/access_request.hpp"
#include "coucx/core/detail/rma/mapped_path.hpp"
#include "coucx/core/detail/rma/remote_region.hpp"

namespace coucx::detail {

/// Why `what`, a put, get or atomic, must not go ahead.
[[nodiscard, gnu::always_inline]] inline status check_access(const peer_link& through,
                                                             const remote_region* target,
                                                             const access_request& what) noexcept {
  if (target == nullptr) return errc::invalid_handle;
  const bool atomic = what.kind == access_request::type::atomic;
  const status obstacle = target->obstacle(through, atomic ? feature::atomic : feature::rma);
  return obstacle.failed() ? obstacle : what.check(target->bounds);
}

[[gnu::always_inline]] inline void count_access(peer_link& through, const access_request& what) noexcept {
  what.kind == access_request::type::get ? through.count_received(what.size) : through.count_sent(what.size);
}

/// Waits for the fences and accesses that are ahead in the queue. Cancelling it is harmless.
task<status> pass_fences(peer_link& link);

/// The longest mapped access that is done without giving the loop a turn.
inline constexpr std::size_t mapped_at_once = 2 * copy_slice;

/// An access on any path. A small served one waits for its answer here, as a transfer in flight.
class remote_access : public request, protected served_call {
 public:
  remote_access(peer_link* endpoint, remote_region* target, const access_request& what,
                const const_buffer& from, const mutable_buffer& room) noexcept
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
  void rescue() noexcept override;
  /// Gives nothing unless it is a get that the kernel can do.
  [[nodiscard]] std::optional<status> try_kernel() const noexcept;

  ref<remote_region> target_;
  access_request what_;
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
    const access_request what = self().what();
    if (endpoint_ == nullptr) [[unlikely]]
      return false;
    peer_link& endpoint = *endpoint_;
    endpoint.check_thread();
    if (check_access(endpoint, target_, what).failed() || !target_->mapping || endpoint.fenced() ||
        what.size > mapped_at_once ||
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
  access_op(peer_link* endpoint, remote_region* target) noexcept : endpoint_(endpoint), target_(target) {}
  const Derived& self() const noexcept { return static_cast<const Derived&>(*this); }

  peer_link* endpoint_;
  remote_region* target_;
  std::uint64_t old_value_ = 0;
};

/// A put if `Buffer` is const_buffer, and otherwise a get.
template <class Buffer>
class rma_op final : public access_op<rma_op<Buffer>, void> {
  static constexpr bool is_put = std::is_same_v<Buffer, const_buffer>;

 public:
  rma_op(peer_link* endpoint, const Buffer& local, remote_region* target, std::size_t offset) noexcept
      : access_op<rma_op, void>(endpoint, target), local_(local), offset_(offset) {}

  [[nodiscard]] access_request what() const noexcept {
    return {.kind = is_put ? access_request::type::put : access_request::type::get,
            .offset = offset_,
            .size = local_.size()};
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
  atomic_op(peer_link* endpoint, remote_region* target, std::size_t offset, T operand,
            T comparand = 0) noexcept
      : access_op<atomic_op, Result>(endpoint, target),
        offset_(offset),
        operand_(static_cast<bits>(operand)),
        comparand_(static_cast<bits>(comparand)) {}

  [[nodiscard]] access_request what() const noexcept {
    return {.kind = access_request::type::atomic,
            .operation = Kind,
            .offset = offset_,
            .size = sizeof(T),
            .operand = operand_,
            .comparand = comparand_};
  }

 private:
  std::size_t offset_;
  bits operand_;
  bits comparand_;
};

}  // namespace coucx::detail
