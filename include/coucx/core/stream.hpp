#pragma once

#include "coucx/core/endpoint_state.hpp"

namespace coucx::detail {

class stream_recv_op final : public endpoint_op<stream_recv_op, std::size_t, stream_waiter> {
 public:
  stream_recv_op(endpoint_state* endpoint, mutable_buffer buffer, bool exactly) noexcept : endpoint_op(endpoint) {
    into = buffer;
    wanted = exactly ? buffer.size() : std::min<std::size_t>(buffer.size(), 1);
  }
  stream_recv_op(stream_recv_op&&) = default;
  ~stream_recv_op() override {
    if (pending() && list_hook<job>::linked()) [[unlikely]] cancel();
  }

  void begin() noexcept;
  void cancel() noexcept override { endpoint().stream.withdraw(*this, errc::cancelled); }
  std::size_t value() noexcept {
    endpoint().count_received(filled);
    return filled;
  }
  [[nodiscard]] std::ptrdiff_t weight() const noexcept { return transfer_weight(filled); }
  [[nodiscard]] std::string_view name() const noexcept override { return "stream_recv"; }

 private:
  region::pin memory_;
};

task<std::size_t> stream_recv_pieces(endpoint_state* endpoint, std::span<const mutable_buffer> pieces);

}  // namespace coucx::detail
