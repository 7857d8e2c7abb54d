#pragma once

#include <ucp/api/ucp.h>

#include <string_view>
#include <vector>

#include "coucx/base/detail/list.hpp"
#include "coucx/core/detail/memory/region.hpp"
#include "coucx/core/detail/ucx/status.hpp"
#include "coucx/core/detail/wire/orphans.hpp"

namespace coucx::detail {

class requester;

/// A UCX request in flight. Its requester lists it, because after a failure UCX may never call back.
class transfer : public list_hook<transfer> {
 public:
  /// Called once, when UCX can no longer touch the memory.
  virtual void done(status outcome) noexcept = 0;

  enum class memory : std::uint8_t { none, own, users };
  /// Whose memory UCX is using.
  [[nodiscard]] virtual memory uses() const noexcept { return memory::own; }
  /// Cancels the await behind this transfer, if there is one.
  virtual void interrupt() noexcept {}
  /// What is being awaited; empty if nothing is.
  [[nodiscard]] virtual std::string_view awaited_as() const noexcept { return {}; }

  /// Takes what a UCP call returned. Unless it is a request, calls `done` before returning.
  void track(requester& owner, ucs_status_ptr_t returned) noexcept;
  /// For UCX's callback, which may run before the call returns.
  void complete(void* native, ucs_status_t code) noexcept;
  /// Switches the callback off. UCX must be unable to reach the memory by now.
  void abandon(status why) noexcept;

  static void on_sent(void* native, ucs_status_t code, void* self) noexcept {
    if (!orphans::bury(native)) static_cast<transfer*>(self)->complete(native, code);
  }
  static void on_fetched(void* native, ucs_status_t code, std::size_t /*size*/, void* self) noexcept {
    on_sent(native, code, self);
  }

  /// UCX reads only the fields that the mask names, so the rest stays uninitialised.
  [[gnu::always_inline]] static void prepare(ucp_request_param_t& param, void* user_data) noexcept {
    param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    param.user_data = user_data;
  }
  void prepare(ucp_request_param_t& param) noexcept {
    prepare(param, this);
    param.cb.send = on_sent;
  }
  /// Describes `bytes`, which may go by rendezvous, and keeps their registration.
  void use_memory(ucp_request_param_t& param, const_buffer bytes) noexcept;
  void pin_memory(const const_buffer& bytes) noexcept { memory_ = region::pin_of(bytes.registration()); }

 protected:
  explicit transfer(requester* owner) noexcept : owner_(owner) {}
  virtual ~transfer() = default;

  requester* owner_;
  void* native_ = nullptr;

 private:
  friend class transfer_list;
  region::pin memory_;
  bool is_marked_ = false;
};

/// The transfers that a worker or a connection has in flight.
class transfer_list : public list<transfer, transfer> {
 public:
  /// Hands those that own their memory to `heir`.
  void hand_to(requester& heir) noexcept;
  void abandon_all(status why) noexcept;
  /// Marks those that are in flight now, and tells later whether any of them still is.
  void mark_all() noexcept {
    for (transfer& each : *this) each.is_marked_ = true;
  }
  [[nodiscard]] bool has_marked() const noexcept { return !empty() && front().is_marked_; }
  [[nodiscard]] bool use_users_memory() const noexcept;
  /// Adds the name of each that is being awaited.
  void list_names(std::vector<std::string_view>& names) const;

  /// The cost of the control messages among them.
  std::int64_t unsent_control = 0;
};

}  // namespace coucx::detail
