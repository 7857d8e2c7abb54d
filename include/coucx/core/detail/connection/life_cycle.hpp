#pragma once

#include <cstdint>

namespace coucx::detail {

/// Where a connection is in its life. It only ever moves down this list, and may skip ahead.
enum class life_stage : std::uint8_t {
  created,   // UCX's endpoint exists, and we have sent nothing.
  greeting,  // We have sent our hello, and wait for the peer's.
  open,
  closing,  // We have sent our close, and wait for the peer to confirm it.
  ending,   // It has failed or been closed. UCX's endpoint goes once we are outside UCX's callbacks.
  ended,    // Nothing is in flight. What had arrived may still be readable.
};

}  // namespace coucx::detail
