#pragma once

#include <array>
#include <memory>

#include "coucx/core/detail/wire/flow.hpp"
#include "coucx/core/detail/wire/outflow.hpp"
#include "coucx/core/detail/wire/owned_send.hpp"
#include "coucx/core/detail/wire/path.hpp"
#include "coucx/core/detail/wire/polled_worker.hpp"
#include "coucx/core/endpoint_state.hpp"

namespace coucx::detail {

/// The outgoing half of a connection: UCX's endpoint, and the credit to send on it.
class sending_link : public am_origin {
 public:
  /// Ends the connection. It only records the reason and queues work, so it is safe inside UCX's callbacks.
  virtual void fail(status why) noexcept = 0;
  status explain(ucs_status_t code) noexcept final;
  bool keep_registration(region::pin memory, void* request) noexcept final {
    return worker->keep_registration(std::move(memory), request);
  }

  /// Null once the connection has been torn down.
  [[nodiscard]] ucp_ep_h native() const noexcept { return native_; }
  [[nodiscard]] std::uint32_t am_flags() const noexcept { return am_flags_; }
  /// Whether tags go as active messages; see polled_worker::gets_framed_tags().
  [[nodiscard]] bool frames_tags() const noexcept { return frames_tags_; }
  [[nodiscard]] const detail::path& path() const noexcept { return path_; }
  /// Whether the payload of a message of that size goes by an `offer`.
  [[nodiscard]] bool paces(std::size_t size) const noexcept {
    return size > paced_above && size >= ucp->eager_below && speaks_coucx && !path_.rdma &&
           !context->options.shared_fate;
  }
  /// Whether both sides have the feature.
  [[nodiscard]] bool supports(feature wanted) const noexcept { return includes(features_, wanted); }
  [[nodiscard]] std::size_t max_am_header() const noexcept {
    return speaks_coucx ? max_user_header : worker->max_am_header();
  }
  [[nodiscard]] flow& outgoing(family which) noexcept { return flows_[std::to_underlying(which)]; }

  [[nodiscard]] std::int64_t cost_to_send(std::size_t size, std::size_t header = 0) const noexcept {
    return message_cost(size, header, ucp->eager_below);
  }

  [[nodiscard]] const endpoint_counters& counters() const noexcept { return counters_; }
  void count_sent(std::size_t size) noexcept {
    ++counters_.messages_sent;
    counters_.bytes_sent += size;
  }
  void count_received(std::size_t size) noexcept {
    ++counters_.messages_received;
    counters_.bytes_received += size;
  }

  /// Sends `bytes`, which `carrier` must keep alive, and takes that over if UCX is not done with them at
  /// once. Safe inside UCX's handler.
  [[gnu::always_inline]] void post(am_id id, const_buffer header, const_buffer bytes,
                                   std::unique_ptr<owned_send>& carrier,
                                   std::uint32_t flags = UCP_AM_SEND_FLAG_EAGER) noexcept {
    if (native_ == nullptr) [[unlikely]]
      return;
    copy_host(carrier->header_.data(), header.data(), header.size());
    ucp_request_param_t param;
    carrier->prepare(param);
    describe_memory(param, bytes);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    param.flags = am_flags_ | flags;
    void* returned = ucp_am_send_nbx(native_, id, carrier->header_.data(), header.size(), bytes.data(),
                                     bytes.size(), &param);
    if (returned == nullptr) [[likely]]
      return;
    transfers.unsent_control += carrier->control_cost_;
    carrier->pin_memory(bytes);
    carrier.release()->track(*this, returned);
  }
  void post_control(const control_frame& frame, block payload = {}) noexcept;
  /// Has UCX flush the endpoint. `carrier` lives until that has ended.
  void post_flush(std::unique_ptr<owned_send> carrier) noexcept;
  /// Sends the header of a user's message ahead of it, and gives the sequence number that stands for it.
  [[nodiscard]] std::uint32_t post_header(am_id id, const_buffer header) noexcept;

  polled_worker* const worker;
  send_budget budget{ask_for_credit_};
  outflow_queue outflows{*this};
  const bool speaks_coucx;

 protected:
  sending_link(polled_worker& parent, bool coucx_peer);
  void restrict_features(feature allowed) noexcept;

  ucp_ep_h native_ = nullptr;
  std::uint32_t am_flags_ = UCP_AM_SEND_FLAG_REPLY;
  bool frames_tags_ = false;
  detail::path path_;
  std::array<flow, family_count> flows_{{{budget, false}, {budget, false}, {budget, false}, {budget, false}}};

 private:
  void ask_for_credit();

  member_job<sending_link, &sending_link::ask_for_credit> ask_for_credit_{*this};
  feature features_ = feature::all;
  std::uint32_t headers_posted_ = 0;
  endpoint_counters counters_;
};

}  // namespace coucx::detail
