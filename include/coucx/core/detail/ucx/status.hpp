#pragma once

#include <ucp/api/ucp.h>

#include <string_view>

#include "coucx/base/error.hpp"

namespace coucx::detail {

/// UCX's status as ours. Whatever is not the caller's fault, or a lack of memory, is a lost peer.
[[nodiscard]] status classify(ucs_status_t code) noexcept;
/// Throws unless `code` is success.
void check(ucs_status_t code, std::string_view operation);

}  // namespace coucx::detail
