#pragma once

#include <array>
#include <map>
#include <unordered_map>

#include "coucx/core/address.hpp"
#include "coucx/core/detail/ucx/process_hooks.hpp"
#include "coucx/core/detail/wire/am_queue.hpp"
#include "coucx/io/detail/reactor.hpp"

namespace coucx::detail {

class connection;

/// Tells a listener that its client is coucx. It reads "coucx\0\0\1" in memory.
inline constexpr std::uint64_t coucx_client_id = 0x0100'0078'6375'6f63;

/// A UCX worker: it is polled by the loop, and routes what arrives to its endpoints.
class worker_state final : public am_origin, public source {
 public:
  worker_state(std::shared_ptr<reactor> driver, std::shared_ptr<context_state> owner, worker_purpose purpose);
  ~worker_state() override;

  bool poll() noexcept override;
  /// Like requester::linger(), but what else has arrived is dealt with only at the next poll, by which time
  /// the answer to this message is on its way.
  template <std::predicate Done>
  [[nodiscard, gnu::always_inline]] bool linger(Done done) noexcept {
    const auto poll = [&] {
      if (!progress()) return false;
      if (!done()) digest();
      return true;
    };
    return loop->linger(*this, poll, done);
  }
  /// Acts on what the last progress call has brought, unless that has been done.
  void digest() noexcept;
  [[nodiscard]] bool undigested() const noexcept { return undigested_; }
  /// Polls until nothing more arrives, within a bound.
  void drain() noexcept;
  status explain(ucs_status_t code) noexcept override;
  void abort() noexcept override;
  void keep_registration(region::pin memory) noexcept override {
    kept_registrations_.push_back(std::move(memory));
  }
  void am_taken(const inbound& message) noexcept override;

  /// Stops the worker for good. UCX touches memory only while it is polled, so that frees every buffer,
  /// even those of requests that a dead peer has left hanging.
  void halt(status why) noexcept;
  void drop_handle() noexcept;

  [[nodiscard]] const transport_settings& transport() const noexcept { return profile_.transport; }
  [[nodiscard]] const address& own_address();
  /// Throws errc::incompatible, naming the difference, unless we can talk to `peer`.
  void check_compatible(const address& peer) const;

  /// Gives the endpoint that `peer` has already opened to us, or else a new one.
  [[nodiscard]] ref<connection> endpoint_to(const address& peer);
  /// Gives a new endpoint.
  [[nodiscard]] ref<connection> new_endpoint_to(const address& peer);
  /// Gives the counterpart of the endpoint that was `peer`'s `ordinal`th to us.
  [[nodiscard]] ref<connection> endpoint_paired_with(const address& peer, std::uint64_t ordinal);

  void add(connection& endpoint);
  void remove(const connection& endpoint) noexcept;
  /// Lets go of an ended endpoint that nobody claimed.
  void forget_unclaimed(const connection& endpoint) noexcept;

  [[nodiscard]] std::vector<ref<connection>> endpoints() const;
  /// The receives that wait on the worker itself.
  void list_waits(std::vector<std::string_view>& names) const;

  [[nodiscard]] am_queue& hub(am_id id) {
    am_queue* queue = inbox_.find(id);
    return queue != nullptr ? *queue : inbox_.add(id, *this, *this, nullptr);
  }

  ucp_worker_h native = nullptr;
  const bool one_peer;
  const bool receives_tags;
  connection* sole = nullptr;        // The endpoint of a worker for one peer, until that has ended.
  connection* tag_sender = nullptr;  // `sole`, until that fails, if tags can be received.
  std::size_t max_am_header = 0;
  bool uses_rdma = false;
  bool starved = false;    // UCX has failed to allocate receive buffers.
  status unnamed_failure;  // Set when messages from senders without an endpoint had to be dropped.
  wait_list progressed;    // Probes wait here.

 private:
  struct route {
    worker_state* worker;
    am_id id;
  };

  /// UCX pairs the endpoints between two workers by the order of their creation. We count as it does,
  /// and make any that we lack, so that one more on either side does not shift every later pair.
  struct pairing {
    std::uint64_t next_ordinal = 0;
    std::map<std::uint64_t, ref<connection>> unclaimed;  // Opened by the peer and not yet claimed.
  };

  bool arm() noexcept override;
  void on_ready() noexcept override { touch(); }
  void describe(std::vector<std::string>& lines) const override;

  [[gnu::always_inline]] bool progress() noexcept {
    if (undigested_) digest();
    if (ucp_worker_progress(native) == 0) return false;
    if (ucx_pool_exhausted) [[unlikely]]
      starve();
    return undigested_ = true;
  }
  void starve() noexcept;
  void set_up();
  void set_handlers();
  [[nodiscard]] bool restock() noexcept;
  [[nodiscard]] std::vector<std::byte> query_address(std::uint32_t flags) const;
  void drain_streams() noexcept;
  void discard_unmatched_tags() noexcept;
  void make_endpoints_up_to(const address& peer, std::uint64_t ordinal);
  [[nodiscard]] ref<connection> create_endpoint(const address& peer);
  [[nodiscard]] ref<connection> claim(ref<connection> endpoint);

  static ucs_status_t on_active_message(void* to, const void* header, std::size_t header_size, void* data,
                                        std::size_t size, const ucp_am_recv_param_t* param) noexcept;
  static ucs_status_t on_any_message(void* to, const void* header, std::size_t header_size, void* data,
                                     std::size_t size, const ucp_am_recv_param_t* param) noexcept;
  ucs_status_t deliver(connection* sender, const arrival& message) noexcept;
  [[nodiscard]] connection* sender_of(const arrival& message) noexcept;
  bool receive_unnamed(const arrival& message);
  /// Passes on what the peer sent before we had an endpoint to it.
  void hand_over_unnamed(connection& endpoint);
  void drop_unnamed(status why) noexcept;

  std::shared_ptr<reactor> driver_;
  std::shared_ptr<context_state> owner_;
  int event_fd_ = -1;
  bool has_streams_;
  bool undigested_ = false;
  bool had_endpoint_ = false;
  bool halting_ = false;
  worker_profile profile_;
  address address_;
  std::unordered_map<ucp_ep_h, connection*> endpoints_;
  std::unordered_map<std::uint64_t, pairing> pairings_;
  am_inbox inbox_;
  std::vector<region::pin> kept_registrations_;
  std::int64_t unnamed_cost_ = 0;
  std::array<route, am_id_count> routes_;
};

}  // namespace coucx::detail
