#pragma once

#include <atomic>
#include <memory>

#include "coucx/core/detail/memory/context_state.hpp"
#include "coucx/core/detail/memory/shared_segment.hpp"

namespace coucx::detail {

/// A registration. Transfers in flight keep it, and memory that it allocated, after the handle has gone.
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

  /// Registers `bytes` for one transfer. If that fails, gives whatever registration they have.
  [[nodiscard]] static pin for_transfer(context_state& owner, const_buffer bytes) noexcept;
  [[nodiscard]] ucs_status_t map(const_buffer memory, bool allocate) noexcept;

  const std::shared_ptr<context_state> context;
  const std::uint64_t key;
  ucp_mem_h native = nullptr;
  mutable_buffer bytes;
  access rights = access::none;
  shared_segment segment;
  pin underlying;  // In one made for a transfer: the registration that the bytes have with another context.

 private:
  mutable std::atomic<std::size_t> pins_ = 1;
};

}  // namespace coucx::detail
