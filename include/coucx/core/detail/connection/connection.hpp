#pragma once

#include <array>
#include <optional>

#include "coucx/core/detail/connection/peer_monitor.hpp"
#include "coucx/core/detail/connection/worker_state.hpp"
#include "coucx/core/detail/wire/endpoint_parts.hpp"
#include "coucx/core/detail/wire/stream_inbox.hpp"
#include "coucx/core/endpoint_state.hpp"

namespace coucx::detail {

/// A connection. It fails in two steps: `fail` may be called anywhere and only records the reason;
/// `tear_down` then runs outside UCX and ends whatever is in flight.
class connection final : public am_origin {
 public:
  connection(worker_state& parent, bool coucx_peer, std::string peer_name);
  ~connection() override;

  /// Creates UCX's endpoint, adding the error handling to `params`.
  void open(ucp_ep_params_t& params);
  /// Sends our first message to a coucx peer, once. Receiving the peer's does so too.
  void greet() noexcept;
  task<status> flush_native();
  void attach_socket(descriptor socket, std::string peer_name);
  /// Throws if the peer does not answer our greeting. For a plain peer, flushes instead.
  task<> until_connected();

  status explain(ucs_status_t code) noexcept override;
  void fail(status why) noexcept;
  void tear_down() noexcept;
  void abort() noexcept override;
  void keep_registration(region::pin memory) noexcept override {
    worker->keep_registration(std::move(memory));
  }
  void drop_handle() noexcept;
  void discard_inbox() noexcept;
  task<status> flush();
  task<status> close();

  [[nodiscard]] flow& outgoing(family which) noexcept { return flows_[static_cast<std::size_t>(which)]; }
  /// Returns credit for what the user has taken.
  [[gnu::always_inline]] void consumed(family which, std::int64_t cost) noexcept {
    if (const auto credit = incoming(which).consumed(cost); credit != 0) [[unlikely]]
      return_credit(which, credit);
  }
  void count_sent(std::size_t size) noexcept {
    ++counters.messages_sent;
    counters.bytes_sent += size;
  }
  void count_received(std::size_t size) noexcept {
    ++counters.messages_received;
    counters.bytes_received += size;
  }

  /// Sends `bytes`, which `carrier` must keep alive, and takes that over if UCX is not done with them at
  /// once. Safe inside UCX's handler.
  [[gnu::always_inline]] void post(am_id id, const_buffer header, const_buffer bytes,
                                   std::unique_ptr<owned_send>& carrier,
                                   std::uint32_t flags = UCP_AM_SEND_FLAG_EAGER) noexcept {
    if (native == nullptr) [[unlikely]]
      return;
    copy_host(carrier->header_.data(), header.data(), header.size());
    ucp_request_param_t param;
    carrier->prepare(param);
    describe_memory(param, bytes);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    param.flags = am_flags | flags;
    void* returned = ucp_am_send_nbx(native, id, carrier->header_.data(), header.size(), bytes.data(),
                                     bytes.size(), &param);
    if (returned == nullptr) [[likely]]
      return;
    queued_control += carrier->control_cost_;
    carrier->pin_memory(bytes);
    carrier.release()->track(*this, returned);
  }
  void post_control(const control& header, block payload = {}) noexcept;

  /// These run inside UCX's handler, or just after progress. `receive` tells whether it made an inbound.
  [[gnu::always_inline]] bool receive(const arrival& message) {
    if (state.failed() && (torn_down_ || state == errc::overflow)) [[unlikely]]
      return false;
    if (message.id == control_am_id) [[unlikely]] {
      message.rendezvous ? fail(errc::malformed) : on_control(message.header, {message.data, message.size});
      return false;
    }
    // Whatever can throw comes first: a message that holds UCX's descriptor must not be dropped in here.
    if (am_sink* sink = message.id > max_am_id ? sink_for(message.id) : nullptr) {
      sink->on_message(inbound::make(worker->native, message));
    } else {
      am_queue& into = queue(message.id);
      enqueue(into, inbound::make(worker->native, message));
    }
    return true;
  }
  void receive(ref<inbound> message);
  void drain_stream() noexcept;
  /// Takes the next piece of stream data from UCX, if there is one, and queues it unless `use` returns true.
  template <std::predicate<const_buffer> Use>
  [[gnu::always_inline]] bool take_stream_piece(Use use) noexcept {
    std::size_t size = 0;
    void* data = ucp_stream_recv_data_nb(native, &size);
    if (!UCS_PTR_IS_PTR(data)) return false;
    if (!incoming(family::stream).arrived(static_cast<std::int64_t>(size), cap())) [[unlikely]]
      fail(errc::overflow);
    const bool used = use({data, size});
    if (!used) queue_stream_piece({data, size});
    ucp_stream_data_release(native, data);
    consumed(family::stream, used ? static_cast<std::int64_t>(size) : stream.take_consumed());
    return true;
  }
  bool take_stream_piece() noexcept {
    return take_stream_piece([](const const_buffer& /*piece*/) { return false; });
  }
  [[gnu::always_inline]] void am_taken(const inbound& message) noexcept override {
    count_received(message.size);
    consumed(family::am, message_cost(message.size, message.header().size()));
    if (torn_down_ && !worker_pin) [[unlikely]]
      loop->post(settle_);
  }

  [[nodiscard]] am_queue* find_queue(am_id id) const noexcept { return inbox_.find(id); }
  [[nodiscard]] am_queue& queue(am_id id) {
    am_queue* found = inbox_.find(id);
    return found != nullptr ? *found : add_queue(id);
  }
  /// Routes a channel id to `sink`, starting with what has already arrived. False if it has one.
  bool set_sink(am_id id, ref<am_sink> sink);

  [[nodiscard]] bool receivable() const noexcept { return state.ok() || inbox_readable; }
  [[nodiscard]] bool supports(feature wanted) const noexcept { return includes(features_, wanted); }
  [[nodiscard]] std::vector<std::string_view> waits() const;

  ucp_ep_h native = nullptr;
  worker_state* const worker;
  std::uint32_t am_flags = UCP_AM_SEND_FLAG_REPLY;
  endpoint_counters counters;

  ref<worker_state> worker_pin;  // Empty in a spare, which the worker owns.
  const bool speaks_coucx;
  address peer_address;
  std::uint64_t ordinal = 0;
  std::vector<std::string> transports;
  bool same_host_transport = false;
  bool rdma = false;
  std::size_t segment_payload = default_segment_payload;
  std::size_t stream_part = SIZE_MAX;  // The most that one call may send.

  stream_inbox stream{*this};
  list<attachment, attachment> attachments;
  list<served_call, served_call> calls;
  std::uint32_t last_call = 0;

 private:
  [[nodiscard]] window& incoming(family which) noexcept { return windows_[static_cast<std::size_t>(which)]; }
  /// The most unread data on one lane. A coucx peer stays well below it.
  [[nodiscard]] std::int64_t cap() const noexcept {
    return static_cast<std::int64_t>(context->options.receive_limit / 2);
  }
  [[nodiscard]] am_sink* sink_for(am_id id) const noexcept {
    const std::size_t index = id - first_channel_am_id;  // Wraps around for the user's ids.
    return index < sinks_.size() ? sinks_[index].get() : nullptr;
  }
  [[gnu::always_inline]] void enqueue(am_queue& into, ref<inbound> message) noexcept {
    window& unread = message->id <= max_am_id ? incoming(family::am) : unopened_channels_;
    if (!unread.arrived(message_cost(message->size, message->header().size()), cap())) [[unlikely]]
      fail(errc::overflow);
    into.push(std::move(message));
  }
  am_queue& add_queue(am_id id);
  void queue_stream_piece(const const_buffer& piece) noexcept;
  void return_credit(family which, std::uint64_t credit) noexcept;
  void restrict_features(feature allowed) noexcept;
  void learn_transports();
  void on_control(const_buffer header, const_buffer payload) noexcept;
  void serve(const control& request, const_buffer payload) noexcept;
  void on_answer(const control& answer, const_buffer payload) noexcept;
  void on_peer_gone();
  void settle();
  void say_goodbye() noexcept;
  void close_native() noexcept;
  void release_waiters() noexcept;
  task<status> take_turns(std::vector<semaphore::permit>& turns);
  [[nodiscard]] bool has_unread() const noexcept;

  std::array<flow, family_count> flows_;
  std::array<window, family_count> windows_;
  window unopened_channels_;
  am_inbox inbox_;
  std::vector<ref<am_sink>> sinks_;
  std::unique_ptr<peer_monitor> monitor_;
  feature features_ = feature::all;
  bool greeting_sent_ = false;
  bool greeted_ = false;
  bool close_sent_ = false;
  bool close_received_ = false;
  bool torn_down_ = false;
  member_job<connection, &connection::settle> settle_{*this};
  member_job<connection, &connection::on_peer_gone> peer_gone_{*this};
};

}  // namespace coucx::detail
