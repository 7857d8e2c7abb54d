#pragma once

#include <concepts>

#include "coucx/core/remote_memory.hpp"

namespace coucx {

/// A 32-bit or 64-bit integer.
/// @ingroup operations
template <class T>
concept atomic_operand = std::integral<T> && (sizeof(T) == 4 || sizeof(T) == 8);

namespace detail {

/// The served and native paths. The access has been checked.
task<status> put_remotely(remote_region& target, std::uint64_t offset, const_buffer data);
task<status> get_remotely(remote_region& target, std::uint64_t offset, mutable_buffer into);
task<status> atomic_remotely(remote_region& target, control request, std::uint64_t& old_value);
/// Ends once the peer has served every access that was sent before.
task<status> await_served(endpoint_state& endpoint);

template <class Derived, class T = void>
class access_op : public endpoint_op<Derived, T> {
 public:
  access_op(endpoint_state* endpoint, const remote_memory& target, std::size_t offset) noexcept
      : endpoint_op<Derived, T>(endpoint), target_(target.state()), offset_(offset) {}

 protected:
  /// False, with the status set, if the access must not go ahead.
  template <class CheckBounds>
  [[gnu::always_inline]] bool permitted(feature wanted, CheckBounds check_bounds) noexcept {
    if (!this->has_owner()) return false;
    status fault = target_ != nullptr ? target_->obstacle(this->endpoint(), wanted) : errc::invalid_handle;
    if (fault.ok()) fault = check_bounds(target_->bounds);
    if (fault.ok()) [[likely]]
      return true;
    this->status_ = fault;
    return false;
  }

  remote_region* target_;
  std::size_t offset_;
};

/// A put if `Buffer` is const_buffer, and otherwise a get.
template <class Buffer>
class rma_op final : public access_op<rma_op<Buffer>> {
  static constexpr bool is_put = std::is_same_v<Buffer, const_buffer>;

 public:
  rma_op(endpoint_state* endpoint, Buffer local, const remote_memory& target, std::size_t offset) noexcept
      : access_op<rma_op>(endpoint, target, offset), local_(local) {}

  [[gnu::always_inline]] void begin() {
    const std::size_t offset = this->offset_;
    const auto check = [&](const extent& bounds) {
      return bounds.check(offset, local_.size(), is_put ? access::write : access::read);
    };
    if (!this->permitted(feature::rma, check)) return;
    endpoint_state& endpoint = this->endpoint();
    remote_region& target = *this->target_;
    is_put ? endpoint.count_sent(local_.size()) : endpoint.count_received(local_.size());
    if (target.mapping) [[likely]] {
      const mutable_buffer remote(target.mapping.data() + offset, local_.size());
      if constexpr (is_put) {
        this->status_ = endpoint.context->copy(remote, local_);
        std::atomic_thread_fence(std::memory_order_release);
      } else {
        this->status_ = endpoint.context->copy(local_, remote);
        std::atomic_thread_fence(std::memory_order_acquire);
      }
      if (!target.mapping.live()) [[unlikely]]
        this->status_ = errc::region_released;
    } else if (local_.size() == 0) {
      this->status_ = {};
    } else if constexpr (is_put) {
      this->delegate(put_remotely(target, offset, local_));
    } else {
      this->delegate(get_remotely(target, offset, local_));
    }
  }

  [[nodiscard]] std::ptrdiff_t weight() const noexcept { return transfer_weight(local_.size()) - 28; }
  [[nodiscard]] std::string_view name() const noexcept override { return is_put ? "put" : "get"; }

 private:
  Buffer local_;
};

/// `Result` is `T` for a fetching atomic, and otherwise void.
template <atomic_kind Kind, atomic_operand T, class Result>
class atomic_op final : public access_op<atomic_op<Kind, T, Result>, Result> {
  using bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

 public:
  atomic_op(endpoint_state* endpoint, const remote_memory& target, std::size_t offset, T operand,
            T comparand = 0) noexcept
      : access_op<atomic_op, Result>(endpoint, target, offset),
        operand_(static_cast<bits>(operand)),
        comparand_(static_cast<bits>(comparand)) {}

  [[gnu::always_inline]] void begin() {
    const std::size_t offset = this->offset_;
    const auto check = [offset](const extent& bounds) { return bounds.check_atomic(offset, sizeof(T)); };
    if (!this->permitted(feature::atomic, check)) return;
    remote_region& target = *this->target_;
    this->endpoint().count_sent(sizeof(T));
    if (target.mapping) [[likely]] {
      old_value_ = apply_atomic(target.mapping.data() + offset, Kind, operand_, comparand_);
      this->status_ = {};
      return;
    }
    const control request{.kind = control::type::atomic,
                          .variant = static_cast<std::uint8_t>(Kind),
                          .size = sizeof(T),
                          .first = operand_,
                          .key = target.key,
                          .offset = offset,
                          .second = comparand_};
    this->delegate(atomic_remotely(target, request, old_value_));
  }

  Result value() const noexcept { return static_cast<Result>(old_value_); }
  [[nodiscard]] static constexpr std::ptrdiff_t weight() noexcept { return 4; }
  [[nodiscard]] std::string_view name() const noexcept override { return "atomic"; }

 private:
  bits operand_;
  bits comparand_;
  std::uint64_t old_value_ = 0;
};

}  // namespace detail
}  // namespace coucx
