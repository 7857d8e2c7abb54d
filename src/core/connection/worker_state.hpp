#pragma once

#include "core/connection/pairing_table.hpp"
#include "core/wire/am_router.hpp"
#include "coucx/core/address.hpp"

namespace coucx::detail {

/// What is behind a worker: a polled_worker that has an address, makes connections, and ends them with
/// itself.
class worker_state final : public polled_worker, public list_hook<worker_state> {
 public:
  worker_state(std::shared_ptr<reactor> driver, std::shared_ptr<context_state> owner,
               const transport_context& transports, worker_role role);
  ~worker_state() override;

  void halt(status why) noexcept override;

  [[nodiscard]] const worker_profile& profile() const noexcept { return address_.profile(); }
  [[nodiscard]] const address& own_address() const noexcept { return address_; }
  [[nodiscard]] std::vector<ref<connection>> connections() const;

  /// For a worker for one peer, before its address is given out.
  void light_beacon();

  pairing_table pairing{*this};
  std::vector<ucp_ep_h> left_open;  // Under shared fate: UCX's endpoints of connections that have ended.

 private:
  void meet(const arrival& message) noexcept override;
  void describe(std::vector<std::string>& lines) const override;

  address address_;
  am_router router_{*this};
  descriptor beacon_;
  bool halted_ = false;
};

}  // namespace coucx::detail
