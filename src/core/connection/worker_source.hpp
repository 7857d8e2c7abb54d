#pragma once

#include <array>
#include <memory>
#include <string>

#include "core/connection/worker_state.hpp"

namespace coucx::detail {

/// The ways to reach a peer, best first. Each is one bit, so that a byte holds a set of them.
enum class route : std::uint8_t { same_host = 1, rdma = 2, tcp = 4 };
inline constexpr std::array all_routes{route::same_host, route::rdma, route::tcp};

struct route_set {
  [[nodiscard]] bool has(route way) const noexcept { return (bits & static_cast<std::uint8_t>(way)) != 0; }
  void add(route way) noexcept { bits |= static_cast<std::uint8_t>(way); }
  void remove(route way) noexcept { bits &= static_cast<std::uint8_t>(~static_cast<unsigned>(way)); }
  /// Such as "shared memory and TCP".
  [[nodiscard]] std::string to_string() const;

  std::uint8_t bits = 0;
};

/// What the handshake has settled that bears on the choice of a worker.
struct worker_needs {
  route way = route::tcp;
  std::string interface{};  // For TCP.
  bool wide = false;
  std::uint64_t peer_worker = 0;  // Its id, if that is known yet.
};

/// The one place that decides which worker a connection gets.
class worker_source {
 public:
  /// Lets the library choose.
  worker_source(std::shared_ptr<reactor> loop, std::shared_ptr<context_state> context) noexcept
      : loop_(std::move(loop)), context_(std::move(context)) {
    context_->chooses_workers = true;
  }
  explicit worker_source(worker_state& given)
      : loop_(given.loop->shared_from_this()), context_(given.context->shared_from_this()), given_(&given) {}

  [[nodiscard]] reactor& loop() const noexcept { return *loop_; }
  [[nodiscard]] route_set routes() const noexcept;
  [[nodiscard]] bool can_be_wide() const noexcept { return !given_ && context_->transports.can_be_wide(); }

  [[nodiscard]] ref<worker_state> get(const worker_needs& needs) const;
  /// A peer could not connect to `worker`. If it is one of ours, the next get() makes another.
  void distrust(worker_state& worker) const;

 private:
  std::shared_ptr<reactor> loop_;
  std::shared_ptr<context_state> context_;
  ref<worker_state> given_;
};

}  // namespace coucx::detail
