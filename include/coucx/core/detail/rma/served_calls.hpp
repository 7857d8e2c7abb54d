#pragma once

#include "coucx/core/detail/wire/sending_link.hpp"

namespace coucx::detail {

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
  ~served_call() = default;
};

/// The accesses that a connection has asked its peer to serve.
class served_calls {
 public:
  /// Gives `call` its id.
  void add(served_call& call) noexcept;
  /// Runs inside UCX's handler.
  void on_answer(sending_link& link, const answer_frame& answer, const_buffer payload) noexcept;
  void end_all(status why) noexcept {
    while (!calls_.empty()) calls_.pop_front().end(why);
  }

  [[nodiscard]] bool empty() const noexcept { return calls_.empty(); }
  [[nodiscard]] std::size_t size() const noexcept { return calls_.size(); }

 private:
  list<served_call, served_call> calls_;
  std::uint32_t last_id_ = 0;
};

}  // namespace coucx::detail
