#pragma once

#include <string>
#include <string_view>
#include <system_error>

namespace coucx {

/// Failures that coucx itself reports. Each compares equal to the fitting `std::errc`.
/// @ingroup errors
enum class errc {
  closed = 1,         ///< The connection or channel was closed in good order, by either side.
  peer_lost,          ///< The peer died, vanished, or dropped the connection without closing it.
  timed_out,          ///< A deadline passed.
  cancelled,          ///< The operation was cancelled.
  aborted,            ///< We gave up the connection, to get back a buffer that was in flight.
  truncated,          ///< The message is larger than the buffer.
  invalid_handle,     ///< The handle is empty, moved from, or belongs to another object.
  invalid_argument,   ///< An argument is outside its documented range.
  feature_disabled,   ///< The context was made without the feature that the call needs.
  shared_worker,      ///< Tags on a shared worker must be received through the worker.
  header_too_large,   ///< The active-message header exceeds endpoint::max_am_header().
  message_too_large,  ///< The message exceeds the configured limit.
  out_of_bounds,      ///< The access does not lie within the region.
  access_denied,      ///< The region does not grant this access.
  misaligned,         ///< The atomic's address is not a multiple of its size.
  region_released,    ///< The region's owner has released it.
  malformed,          ///< Serialised data or a peer's message is damaged.
  incompatible,       ///< The peer's protocol version, UCX version or settings do not match ours.
  refused,            ///< The peer turned the connection down.
  overflow,           ///< The peer sent more unread data than we queue.
  no_resources,       ///< Descriptors, memory or shared memory ran out.
  unknown_method,     ///< The RPC server has no handler for the method.
  handler_failed,     ///< The RPC handler threw an exception.
  no_launcher,        ///< The process was not started by a PMIx launcher.
};

/// The category of coucx::errc.
/// @ingroup errors
[[nodiscard]] const std::error_category& coucx_category() noexcept;

/// The category of UCX's `ucs_status_t` values.
/// @ingroup errors
[[nodiscard]] const std::error_category& ucx_category() noexcept;

/// Lets an errc convert to, and compare with, `std::error_code`.
/// @ingroup errors
[[nodiscard]] inline std::error_code make_error_code(errc code) noexcept {
  return {static_cast<int>(code), coucx_category()};
}

/// What every coucx call throws. `what()` names the operation, the peer and the cause.
/// @ingroup errors
class error : public std::system_error {
 public:
  /// Reports that `context` failed with `code`.
  error(std::error_code code, const std::string& context) : system_error(code, context), context_(context) {}

  /// What was being done, such as "tag_recv with 127.0.0.1:4000".
  [[nodiscard]] std::string_view context() const noexcept { return context_.what(); }

 private:
  std::runtime_error context_;  // A string whose copy cannot throw.
};

namespace detail {

/// An outcome in one word: zero is success, positive an errc, negative a UCX status.
class status {
 public:
  constexpr status() = default;
  constexpr status(errc code) : value_(static_cast<int>(code)) {}

  static constexpr status from_value(int value) { return static_cast<errc>(value); }
  static constexpr status pending() { return from_value(1 << 30); }

  [[nodiscard]] constexpr int value() const { return value_; }
  [[nodiscard]] constexpr bool ok() const { return value_ == 0; }
  [[nodiscard]] constexpr bool failed() const { return value_ != 0; }
  [[nodiscard]] std::error_code code() const noexcept;
  constexpr bool operator==(const status&) const = default;

 private:
  int value_ = 0;
};

[[noreturn]] void raise(status failure, std::string_view operation, std::string_view peer = {});
[[noreturn]] void raise_errno(std::string_view operation);

/// Escapes control characters, so that text from a peer cannot drive a terminal or forge a log line.
[[nodiscard]] std::string printable(std::string_view text);

}  // namespace detail
}  // namespace coucx

/// @cond
template <>
struct std::is_error_code_enum<coucx::errc> : std::true_type {};
/// @endcond
