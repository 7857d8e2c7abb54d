#pragma once

#include <optional>
#include <system_error>
#include <utility>

#include "coucx/base/error.hpp"

namespace coucx {

template <class T = void>
class result;

/// Success, or the error that prevented it.
/// @ingroup errors
template <>
class [[nodiscard]] result<void> {
 public:
  /// Success.
  result() = default;
  /// Failure, unless `code` is zero.
  result(std::error_code code) : value_(code.value()), category_(&code.category()) {}

  /// Whether the operation succeeded.
  explicit operator bool() const noexcept { return value_ == 0; }
  /// The error; zero on success.
  [[nodiscard]] std::error_code error() const noexcept {
    return value_ == 0 ? std::error_code() : std::error_code(value_, *category_);
  }
  /// Throws coucx::error on failure.
  void value() const {
    if (value_ != 0) throw coucx::error(error(), "result");
  }

 private:
  // Not a std::error_code, whose default constructor is a library call.
  int value_ = 0;
  const std::error_category* category_ = nullptr;
};

/// A value, or the error that prevented it.
/// @ingroup errors
template <class T>
class [[nodiscard]] result {
 public:
  /// Success.
  result(std::in_place_t /*tag*/, T value) : value_(std::move(value)) {}
  /// Failure. `code` must not be zero.
  result(std::error_code code) : outcome_(code) {}

  /// Whether there is a value.
  explicit operator bool() const noexcept { return value_.has_value(); }
  /// The error; zero on success.
  [[nodiscard]] std::error_code error() const noexcept { return outcome_.error(); }

  /// The value. Throws coucx::error on failure.
  [[nodiscard]] T& value() & {
    outcome_.value();
    return *value_;
  }
  /// @copydoc value()
  [[nodiscard]] const T& value() const& {
    outcome_.value();
    return *value_;
  }
  /// @copydoc value()
  [[nodiscard]] T value() && { return std::move(value()); }

  /// The value, which must be there.
  T& operator*() noexcept { return *value_; }
  /// The value, which must be there.
  const T& operator*() const noexcept { return *value_; }
  /// The value, which must be there.
  T* operator->() noexcept { return &*value_; }
  /// The value, which must be there.
  const T* operator->() const noexcept { return &*value_; }

 private:
  result<void> outcome_;
  std::optional<T> value_;
};

namespace detail {

/// Wraps what `produce` returns, void included, as a success.
template <class Produce>
auto success_of(Produce produce) -> result<decltype(produce())> {
  if constexpr (std::is_void_v<decltype(produce())>) {
    produce();
    return {};
  } else {
    return {std::in_place, produce()};
  }
}

/// Like success_of(), but a `std::system_error` becomes a failure.
template <class Produce>
auto caught(Produce produce) -> result<decltype(produce())> {
  try {
    return success_of(produce);
  } catch (const std::system_error& failure) {
    return failure.code();
  }
}

}  // namespace detail
}  // namespace coucx
