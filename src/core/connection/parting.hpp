#pragma once

#include "coucx/core/detail/wire/requester.hpp"

namespace coucx::detail {

/// What outlast_peer() leaves with the loop.
class parting final : public resident, watcher, job {
 public:
  ~parting() override { unwatch(); }

  void start(descriptor socket, ref<requester> kept);

 private:
  void on_ready() noexcept override { kept_->loop->post(*this); }
  void run() override;

  descriptor socket_;
  ref<requester> kept_;
};

/// Tells the peer on `socket` that we are gone, and keeps `kept` until the peer has noticed and hung up.
///
/// UCX maps our shared-memory queues lazily, by descriptor number. If their worker went at once, a peer that
/// is slow or stopped could later write through a number that another connection has reused. And if a network
/// endpoint goes while the peer is still setting it up, UCX makes a stray one in its place, which
/// version 1.13 cannot destroy without aborting.
void outlast_peer(descriptor socket, ref<requester> kept, std::unique_ptr<parting> made_ahead = {}) noexcept;

}  // namespace coucx::detail
