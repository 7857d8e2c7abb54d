#include "coucx/core/context.hpp"

#include "core/ucx/version.hpp"

namespace coucx {

context::context(config settings, const context_options& options)
    : state_(std::make_shared<detail::context_state>(std::move(settings), options)) {}

std::string context::to_string() const {
  return detail::ucx::printed_by([native = state()->transports.general().native.get()](FILE* stream) {
    ucp_context_print_info(native, stream);
  });
}

ucp_context_h context::native_handle() const noexcept try {
  return state()->transports.general().native.get();
} catch (const std::exception&) {
  return nullptr;
}

std::string ucx_version() { return ucp_get_version_string(); }

}  // namespace coucx
