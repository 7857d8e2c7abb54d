#pragma once

#include "coucx/core/am.hpp"

namespace coucx::detail {

class am_recv_waiter final : public am_waiter {
 public:
  am_recv_waiter(peer_link* endpoint, am_id id, bool with_payload) noexcept : am_waiter(endpoint), id_(id) {
    wants_payload = with_payload;
  }
  am_recv_waiter(polled_worker* worker, am_id id, bool with_payload) noexcept
      : am_waiter(worker), id_(id), any_sender_(true) {
    wants_payload = with_payload;
  }

  void begin() override;
  am_message value() noexcept { return {std::move(message), std::move(origin)}; }
  [[nodiscard]] std::string_view name() const noexcept override { return "am_recv"; }

 private:
  am_id id_;
  bool any_sender_ = false;
};

class am_recv_op final : public basic_op<am_recv_op, am_recv_waiter> {
 public:
  am_recv_op(peer_link* endpoint, am_id id, bool with_payload) noexcept
      : endpoint_(endpoint), id_(id), with_payload_(with_payload) {}

  [[gnu::always_inline]] bool attempt() noexcept {
    if (endpoint_ == nullptr || endpoint_->state().failed() || id_ > max_am_id) [[unlikely]]
      return false;
    endpoint_->check_thread();
    am_queue* queue = endpoint_->find_queue(id_);
    if (queue == nullptr || !(queue->has_unclaimed() || linger(*queue))) return false;
    taken_.message_ = queue->take(*endpoint_);
    taken_.origin_ = ref<am_origin>(endpoint_);
    return true;
  }

  am_recv_waiter make_waiter() const noexcept { return {endpoint_, id_, with_payload_}; }
  [[gnu::always_inline]] am_message value() noexcept { return std::move(taken_); }
  [[nodiscard]] static std::ptrdiff_t weight() noexcept { return transfer_weight(0); }

 private:
  bool linger(const am_queue& queue) noexcept;

  peer_link* endpoint_;
  am_message taken_;
  am_id id_;
  bool with_payload_;
};

}  // namespace coucx::detail
