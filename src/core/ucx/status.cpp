#include "coucx/core/detail/ucx/status.hpp"

namespace coucx::detail {

status classify(ucs_status_t code) noexcept {
  switch (code) {
    case UCS_OK:
      return {};
    case UCS_ERR_MESSAGE_TRUNCATED:
      return errc::truncated;
    case UCS_ERR_NO_MEMORY:
      return errc::no_resources;
    case UCS_ERR_REJECTED:
      return errc::refused;
    case UCS_ERR_INVALID_PARAM:
    case UCS_ERR_INVALID_ADDR:
    case UCS_ERR_NOT_IMPLEMENTED:
    case UCS_ERR_UNSUPPORTED:
      return status::from_value(code);
    default:
      return errc::peer_lost;
  }
}

void check(ucs_status_t code, std::string_view operation) {
  if (code != UCS_OK) raise(status::from_value(code), operation);
}

}  // namespace coucx::detail
