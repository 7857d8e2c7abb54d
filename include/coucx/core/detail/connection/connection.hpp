#pragma once

#include <memory>
#include <string>

#include "coucx/core/address.hpp"
#include "coucx/core/detail/connection/life_cycle.hpp"
#include "coucx/core/detail/rma/remote_region.hpp"
#include "coucx/core/detail/rma/watched_regions.hpp"
#include "coucx/core/detail/wire/peer_link.hpp"

namespace coucx::detail {

class peer_monitor;
class release_notifier;
class worker_state;

/// What is behind an endpoint: a peer_link with a life cycle.
class connection final : public peer_link {
 public:
  /// `peer` is empty for one made through a listener. `place` is its ordinal; see pairing_table.
  connection(worker_state& parent, bool coucx_peer, std::string peer_name, address peer = {},
             std::uint64_t place = 0);
  ~connection() override;

  /// Creates UCX's endpoint, adding the error handling to `params`.
  void open(ucp_ep_params_t& params);
  /// Gives it an owner other than its worker, which it keeps alive from then on.
  void claim() noexcept;
  [[nodiscard]] bool claimed() const noexcept { return static_cast<bool>(worker_pin_); }
  /// Waits until UCX has connected its transports, or failed to. Cancelling it is harmless.
  task<> connect_transport();
  /// Watches the peer through the bootstrap socket from now on. If it throws, it has not taken that.
  void attach_socket(descriptor& socket, std::string peer_name);
  /// Takes it back. Telling the peer of our end is then the caller's job.
  [[nodiscard]] descriptor detach_socket() noexcept;
  [[nodiscard]] bool is_monitored() const noexcept { return monitor_ != nullptr; }
  /// Sends our first message to a coucx peer, once. Receiving the peer's does so too.
  void greet() noexcept;
  /// Throws if the peer does not answer our greeting. For a plain peer, flushes instead.
  task<> until_connected();

  task<status> flush(flow* only) override;
  task<status> flush() { return flush(nullptr); }
  /// Holds later operations back until earlier accesses have taken effect.
  void fence();
  void hold_back(flow& senders) override;
  task<status> close();
  void fail(status why) noexcept override;
  void abort() noexcept override;
  void drop_handle() noexcept;

  [[nodiscard]] worker_state& parent() const noexcept;
  [[nodiscard]] std::vector<std::string_view> waits() const;

  const address peer_address;
  const std::uint64_t ordinal;
  served_calls calls{*this};
  watched_regions watched;
  list<remote_region> keyed_regions;  // Those that hold keys for UCX's endpoint.
  bool uses_native_rma = false;

 private:
  class close_confirmation;

  void on_control(const control_frame& frame, const_buffer payload) noexcept override;
  void on_hello(const hello_frame& hello, const_buffer its_address) noexcept;
  void check_listeners_peer(const_buffer its_address);
  void on_watch(std::uint64_t key) noexcept;
  void on_late_read() noexcept override;
  void on_peer_gone();
  void learn_path();
  /// `readable` keeps what has arrived for the user.
  void end(status why, bool readable) noexcept;
  /// Ends whatever is in flight, after a failure.
  void tear_down() noexcept;
  void settle();
  void say_goodbye() noexcept;
  void sever_if_stalled() noexcept;
  void close_forcibly() noexcept;
  void close_in_order() noexcept;
  void close_native() noexcept;
  task<status> flush_native();
  [[nodiscard]] std::vector<flow*> all_flows();
  task<status> await_senders(std::vector<flow*> flows, std::vector<semaphore::permit>* turns);
  void on_peer_closed() noexcept;
  static task<> pass_fence(ref<connection> self);
  static task<> hold_until_passed(ref<connection> self, flow& senders, std::uint64_t fence);

  life_stage stage_ = life_stage::created;
  life_stage last_live_stage_ = life_stage::created;  // Set when it ends.
  bool socket_detached_ = false;
  bool peer_has_closed_ = false;
  std::uint64_t fences_passed_ = 0;
  ref<polled_worker> worker_pin_;  // Empty until it is claimed: the worker owns it.
  std::unique_ptr<peer_monitor> monitor_;
  std::shared_ptr<release_notifier> notifier_;  // Made when the peer first asks.
  member_job<connection, &connection::settle> settle_{*this};
  member_job<connection, &connection::on_peer_gone> peer_gone_{*this};
};

}  // namespace coucx::detail
