#pragma once

#include <memory>
#include <vector>

#include "coucx/core/detail/wire/inbound.hpp"
#include "coucx/core/detail/wire/owned_waiter.hpp"

namespace coucx::detail {

/// Where active messages come from: an endpoint, or a worker for senders that it cannot name.
class am_origin : public requester {
 public:
  using requester::requester;

  /// The user has taken `message`, so it no longer counts as unread.
  virtual void am_taken(const inbound& message) noexcept = 0;
};

/// A coroutine that waits for an active message.
class am_waiter : public owned_waiter {
 public:
  using owned_waiter::owned_waiter;

  ref<inbound> message;
  ref<am_origin> origin;
  bool wants_payload = true;
};

/// The unread messages of one origin on one id, and who waits for them. The worker's own queue for the
/// id is the hub: its waiters take messages from every origin, in turn, so a stalled one delays no other.
class am_queue final : public list_hook<am_queue>, job {
 public:
  am_queue(am_origin& origin, am_origin& worker, am_queue* hub)
      : origin_(origin), worker_(worker), hub_(hub != nullptr ? *hub : *this) {}

  /// Safe inside UCX's handler.
  [[gnu::always_inline]] void push(ref<inbound> message) noexcept {
    messages_.push(std::move(message));
    if (!waiters_.empty() || !hub_.waiters_.empty() || !list_hook<am_queue>::linked()) offer();
  }

  /// Finishes `receiver`, or makes it wait.
  void receive(am_waiter& receiver) noexcept;

  /// Whether the first message is whole, and nobody is ahead in the line for it.
  [[nodiscard]] bool has_unclaimed() const noexcept {
    return waiters_.empty() && !messages_.empty() && messages_.front().now == inbound::stage::complete;
  }

  /// Takes the first message. `origin` is this queue's, as its real type, which saves a virtual call.
  template <class Origin>
  [[gnu::always_inline]] ref<inbound> take(Origin& origin) noexcept {
    auto message = inbound_queue::take(messages_.front());
    message->worker_pin = ref<requester>(&worker_);
    origin.am_taken(*message);
    return message;
  }

  /// Drops messages whose payload will never come, serves the waiters, and fails those that are left.
  void end(status why) noexcept;
  void fail_waiters(status why) noexcept;
  void clear() noexcept;

  [[nodiscard]] inbound_queue& messages() noexcept { return messages_; }
  [[nodiscard]] const waiter_list<am_waiter>& waiters() const noexcept { return waiters_; }

 private:
  void offer() noexcept;
  void hand_over(am_waiter& receiver) noexcept;
  void run() override;

  am_origin& origin_;
  am_origin& worker_;
  am_queue& hub_;
  inbound_queue messages_;
  waiter_list<am_waiter> waiters_;
  list<am_queue, am_queue> filled_;  // In the hub: queues that may hold messages.
};

/// An origin's queues by id, made on first use.
class am_inbox {
 public:
  [[nodiscard]] am_queue* find(am_id id) const noexcept {
    return id < queues_.size() ? queues_[id].get() : nullptr;
  }
  am_queue& add(am_id id, am_origin& origin, am_origin& worker, am_queue* hub);

  template <class Visit>
  void for_each(Visit visit) const {
    for (const auto& queue : queues_) {
      if (queue) visit(*queue);
    }
  }

  void list_waits(std::vector<std::string_view>& names) const;
  void clear() noexcept { queues_.clear(); }

 private:
  std::vector<std::unique_ptr<am_queue>> queues_;
};

}  // namespace coucx::detail
