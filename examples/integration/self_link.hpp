#pragma once

#include <coucx/coucx.hpp>

/// A worker connected to itself, so that an example needs no second process.
struct self_link {
  coucx::event_loop loop;
  coucx::context ucx;
  coucx::worker worker{loop, ucx, coucx::sharing::one_peer};
  coucx::endpoint peer{worker, worker.address()};
};
