#pragma once

// What an endpoint keeps track of on behalf of the layers above it.

#include <array>
#include <vector>

#include "coucx/core/detail/wire/credit.hpp"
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

/// A message that nobody awaits. It owns its bytes, and deletes itself once they are sent.
class owned_send : public transfer, public recycled {
 public:
  static constexpr std::size_t max_header = 64;

  owned_send() : transfer(nullptr) {}
  ~owned_send() override = default;
  void done(status /*outcome*/) noexcept override {
    owner_->queued_control -= control_cost_;
    delete this;
  }

  block payload;

 private:
  friend class connection;
  std::int64_t control_cost_ = 0;
  std::array<std::byte, max_header> header_;
};

/// A put, get or atomic that the peer serves, while answers are outstanding.
struct served_call : list_hook<served_call> {
  /// Called when the last answer has come, or the endpoint has ended. The call is no longer listed.
  virtual void end(status answer) noexcept = 0;
  using list_hook::linked;

  std::uint32_t id = 0;
  std::uint32_t unanswered = 0;
  status fault;
  mutable_buffer into;
  std::uint64_t old_value = 0;

 protected:
  explicit served_call(const mutable_buffer& room) noexcept : into(room) {}
  served_call(const served_call&) = default;
  ~served_call() = default;
};

}  // namespace coucx::detail
