#include "coucx/base/error.hpp"

#include <ucs/type/status.h>

#include <array>
#include <cerrno>
#include <cstdio>

namespace coucx {
namespace {

struct meaning {
  const char* text;
  std::errc condition;
};

meaning meaning_of(errc code) noexcept {
  using std_errc = std::errc;
  switch (code) {
    case errc::closed:
      return {"closed", std_errc::broken_pipe};
    case errc::peer_lost:
      return {"peer lost", std_errc::connection_reset};
    case errc::timed_out:
      return {"timed out", std_errc::timed_out};
    case errc::cancelled:
      return {"cancelled", std_errc::operation_canceled};
    case errc::aborted:
      return {
          "connection aborted by a forced close, or because a transfer in flight was cancelled or timed out",
          std_errc::connection_aborted};
    case errc::truncated:
      return {"message larger than the buffer", std_errc::message_size};
    case errc::invalid_handle:
      return {"empty, moved-from or foreign handle", std_errc::bad_file_descriptor};
    case errc::invalid_argument:
      return {"invalid argument", std_errc::invalid_argument};
    case errc::feature_disabled:
      return {"feature not enabled in the context", std_errc::not_supported};
    case errc::shared_worker:
      return {"a shared worker cannot tell senders apart: receive tags through the worker",
              std_errc::not_supported};
    case errc::header_too_large:
      return {"active-message header too large", std_errc::message_size};
    case errc::message_too_large:
      return {"message above the size limit", std_errc::message_size};
    case errc::out_of_bounds:
      return {"access outside the region", std_errc::bad_address};
    case errc::access_denied:
      return {"the region does not grant this access", std_errc::permission_denied};
    case errc::misaligned:
      return {"misaligned atomic", std_errc::invalid_argument};
    case errc::region_released:
      return {"the region was released", std_errc::bad_address};
    case errc::malformed:
      return {"malformed data", std_errc::bad_message};
    case errc::incompatible:
      return {"incompatible peer", std_errc::protocol_not_supported};
    case errc::refused:
      return {"refused by the peer", std_errc::connection_refused};
    case errc::overflow:
      return {"the peer sent more unread data than is queued", std_errc::no_buffer_space};
    case errc::no_resources:
      return {"out of descriptors or memory", std_errc::not_enough_memory};
    case errc::unknown_method:
      return {"unknown method", std_errc::function_not_supported};
    case errc::handler_failed:
      return {"the handler failed", std_errc::io_error};
    case errc::no_launcher:
      return {"not started by a PMIx launcher such as mpirun or srun", std_errc::not_connected};
  }
  return {"unknown error", std_errc::io_error};
}

/// Other threads may go on using it while the process exits.
template <class Category>
const Category& immortal() noexcept {
  alignas(Category) static std::array<std::byte, sizeof(Category)> room;
  static const auto* const made = new (room.data()) Category;
  return *made;
}

class own_category final : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "coucx"; }
  [[nodiscard]] std::string message(int value) const override {
    return meaning_of(static_cast<errc>(value)).text;
  }
  [[nodiscard]] std::error_condition default_error_condition(int value) const noexcept override {
    return meaning_of(static_cast<errc>(value)).condition;
  }
};

class status_category final : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "ucx"; }
  [[nodiscard]] std::string message(int value) const override {
    return ucs_status_string(static_cast<ucs_status_t>(value));
  }
  [[nodiscard]] std::error_condition default_error_condition(int value) const noexcept override {
    switch (value) {
      case UCS_ERR_IO_ERROR:
        return std::errc::io_error;
      case UCS_ERR_NO_MEMORY:
        return std::errc::not_enough_memory;
      case UCS_ERR_INVALID_PARAM:
        return std::errc::invalid_argument;
      case UCS_ERR_UNREACHABLE:
        return std::errc::host_unreachable;
      case UCS_ERR_INVALID_ADDR:
        return std::errc::bad_address;
      case UCS_ERR_MESSAGE_TRUNCATED:
        return std::errc::message_size;
      case UCS_ERR_NO_DEVICE:
        return std::errc::no_such_device;
      case UCS_ERR_BUSY:
        return std::errc::device_or_resource_busy;
      case UCS_ERR_CANCELED:
        return std::errc::operation_canceled;
      case UCS_ERR_TIMED_OUT:
      case UCS_ERR_ENDPOINT_TIMEOUT:
        return std::errc::timed_out;
      case UCS_ERR_NOT_IMPLEMENTED:
      case UCS_ERR_UNSUPPORTED:
        return std::errc::not_supported;
      case UCS_ERR_REJECTED:
        return std::errc::connection_refused;
      case UCS_ERR_NOT_CONNECTED:
        return std::errc::not_connected;
      case UCS_ERR_CONNECTION_RESET:
        return std::errc::connection_reset;
      default:
        return {value, *this};
    }
  }
};

}  // namespace

const std::error_category& coucx_category() noexcept { return immortal<own_category>(); }

const std::error_category& ucx_category() noexcept { return immortal<status_category>(); }

namespace detail {

std::error_code status::code() const noexcept {
  if (ok()) return {};
  return {value_, value_ > 0 ? coucx_category() : ucx_category()};
}

void raise(status failure, std::string_view operation, std::string_view peer) {
  std::string context(operation);
  if (!peer.empty()) context.append(" with ").append(peer);
  throw error(failure.code(), context);
}

void raise_errno(std::string_view operation) {
  const std::error_code code(errno, std::system_category());
  throw error(code, std::string(operation));
}

std::string printable(std::string_view text) {
  std::string safe;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte >= 0x20 && byte != 0x7f) {
      safe += letter;
      continue;
    }
    std::array<char, 5> escape{};
    std::snprintf(escape.data(), escape.size(), "\\x%02x", byte);
    safe += escape.data();
  }
  return safe;
}

}  // namespace detail
}  // namespace coucx
