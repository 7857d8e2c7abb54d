#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "coucx/core/detail/memory/context_state.hpp"
#include "coucx/core/detail/memory/exposure.hpp"
#include "coucx/core/detail/memory/shared_segment.hpp"

namespace coucx::detail {

/// Memory that is, or can be, registered. Transfers in flight keep it, and memory that it allocated, after
/// the handle has gone.
class region {
 public:
  region(std::shared_ptr<context_state> owner, std::uint64_t name) : context(std::move(owner)), key(name) {}
  ~region();

  struct unpin {
    void operator()(const region* pinned) const noexcept {
      if (pinned->pins_.fetch_sub(1, std::memory_order_acq_rel) == 1) delete pinned;
    }
  };
  using pin = std::unique_ptr<const region, unpin>;

  [[nodiscard]] static pin pin_of(const region* target) noexcept {
    if (target != nullptr) target->pins_.fetch_add(1, std::memory_order_relaxed);
    return pin(target);
  }

  /// A region that stands for `bytes` during one transfer. If there is no memory for it, gives their own.
  [[nodiscard]] static pin for_transfer(context_state& owner, const_buffer bytes) noexcept;

  /// The registration for our own transfers through one of our context's UCP contexts, made on first use.
  /// Null if that fails. Thread-safe.
  [[nodiscard]] ucp_mem_h register_with(const transport_context& ucx) const noexcept;
  /// Has UCX allocate device memory, and sets `bytes`.
  void allocate(std::size_t size, memory_type type);

  const std::shared_ptr<context_state> context;
  const std::uint64_t key;
  mutable_buffer bytes;
  access rights = access::none;
  bool is_constant = false;
  shared_segment segment;
  exposure exposed{context->board, key};
  pin underlying;  // In one made for a transfer: the registration that the bytes have with another context.

 private:
  struct node {
    registration made;
    const node* next;
  };

  [[nodiscard]] ucp_mem_h find(const transport_context& ucx) const noexcept;
  [[nodiscard]] ucp_mem_h add(const transport_context& ucx) const noexcept;

  mutable std::mutex registering_;
  mutable std::atomic<const node*> registrations_ = nullptr;  // The newest first. Readers take no lock.
  mutable std::atomic<std::size_t> pins_ = 1;
};

}  // namespace coucx::detail
