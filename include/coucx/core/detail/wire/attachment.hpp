#pragma once

#include <vector>

#include "coucx/core/detail/wire/flow.hpp"
#include "coucx/core/detail/wire/inbound.hpp"

namespace coucx::detail {

/// Something built on an endpoint that has to hear of its end, such as a channel or a remote key.
class attachment : public list_hook<attachment> {
 public:
  /// The endpoint's state has just failed. This may be inside a UCX callback.
  virtual void on_failure() noexcept {}
  /// No transfer is left, and UCX's endpoint has gone. Called again when the inbox stops being readable.
  virtual void on_teardown() noexcept {}
  /// Sends what it has been holding back.
  virtual void flush() noexcept {}
  /// Returns all the credit that it owes the peer, which has run short.
  virtual void hurry_credit() noexcept {}
  /// The flow whose senders a close must wait for, if there is one.
  virtual flow* outgoing() noexcept { return nullptr; }
  /// Whether the peer has yet to take something that was sent.
  [[nodiscard]] virtual bool busy() const noexcept { return false; }
  virtual void list_waits(std::vector<std::string_view>& /*names*/) const {}

 protected:
  attachment() = default;
  virtual ~attachment() = default;
};

/// Takes all active messages on one of the channel ids.
class am_sink : public counted {
 public:
  /// Runs inside UCX's handler.
  virtual void on_message(ref<inbound> message) noexcept = 0;
};

}  // namespace coucx::detail
