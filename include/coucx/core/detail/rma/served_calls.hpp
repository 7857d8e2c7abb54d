#pragma once

#include "coucx/core/detail/wire/sending_link.hpp"

namespace coucx::detail {

/// Something that the peer has been asked to serve, until its answer comes.
struct served_call : list_hook<served_call> {
  /// Called when the answer has come, or the endpoint has ended. The call is no longer listed.
  virtual void end(status answer) noexcept = 0;
  /// The peer's loop is not running. A get that can do without it does so, and unlinks itself.
  virtual void rescue() noexcept {}

  using list_hook::linked;

  std::uint32_t id = 0;
  mutable_buffer into;
  std::uint64_t old_value = 0;

 protected:
  explicit served_call(const mutable_buffer& room) noexcept : into(room) {}
  ~served_call() = default;
};

/// The accesses that a connection has asked its peer to serve.
class served_calls final : timer {
 public:
  explicit served_calls(sending_link& link) noexcept : link_(link) {}

  /// Gives `call` its id.
  void add(served_call& call) noexcept;
  /// Has the calls rescued if the peer stays silent.
  void watch_for_silence() noexcept;
  /// Whether that has happened, and nothing has come since.
  [[nodiscard]] bool peer_is_busy() const noexcept { return peer_is_busy_; }
  void note_peer_is_serving() noexcept { peer_is_busy_ = is_silent_ = false; }
  /// Runs inside UCX's handler.
  void on_answer(const answer_frame& answer, const_buffer payload) noexcept;
  void end_all(status why) noexcept {
    disarm();
    while (!calls_.empty()) calls_.pop_front().end(why);
  }

  [[nodiscard]] bool empty() const noexcept { return calls_.empty(); }
  [[nodiscard]] std::size_t size() const noexcept { return calls_.size(); }

 private:
  void expire() noexcept override;

  sending_link& link_;
  list<served_call, served_call> calls_;
  std::uint32_t last_id_ = 0;
  bool is_silent_ = false;  // Since the timer was set.
  bool peer_is_busy_ = false;
};

}  // namespace coucx::detail
