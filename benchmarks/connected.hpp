#pragma once

#include <coucx/coucx.hpp>

#include "harness.hpp"

namespace harness {

/// Makes coucx connections between the two sides.
struct connector {
  connector(const side& pair, bool shared_worker = false) : client(pair.client()) {
    if (shared_worker) shared.emplace(loop, ucx);
    if (!client) shared ? door.emplace(*shared, "127.0.0.1", 0) : door.emplace(loop, ucx, "127.0.0.1", 0);
    const std::uint16_t ours = client ? 0 : door->port();
    port = coucx::value_from<std::uint16_t>(pair.exchange(std::as_bytes(std::span(&ours, 1))));
  }

  coucx::endpoint next() {
    if (!client) return loop.run(door->accept());
    return loop.run(shared ? coucx::connect(*shared, "127.0.0.1", port)
                           : coucx::connect(loop, ucx, "127.0.0.1", port));
  }

  coucx::event_loop loop;
  coucx::context ucx;
  std::optional<coucx::worker> shared;
  std::optional<coucx::acceptor> door;
  bool client;
  std::uint16_t port = 0;
};

}  // namespace harness
