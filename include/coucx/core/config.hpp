#pragma once

#include <ucp/api/ucp.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace coucx {

/// UCX settings for a context. They start as the `UCX_*` environment variables say.
/// What is set here or in the environment wins over coucx's tuned defaults.
/// @ingroup handles
class config {
 public:
  /// Reads the environment. Throws if a variable has a bad value.
  config();

  /// Sets `name`, with or without the `UCX_` prefix, overriding the environment.
  /// Throws errc::invalid_argument, naming the option, if UCX does not know it or rejects the value.
  config& modify(std::string_view name, std::string_view value);

  /// Calls modify() for each `NAME=value` line of a UTF-8 file. Blank lines and those that start with
  /// `#` or `;` are skipped. An error names the line.
  config& load(const std::string& path);

  /// The value given to `name` here, in the environment or in one of UCX's configuration files, if any.
  [[nodiscard]] std::optional<std::string> get(std::string_view name) const;

  /// The settings as `UCX_NAME=value` lines.
  [[nodiscard]] std::string to_string() const;

  /// UCX's handle; null once moved from.
  [[nodiscard]] ucp_config_t* native_handle() const noexcept { return native_.get(); }

  /// @cond
  [[nodiscard]] config copy() const;
  /// @endcond

 private:
  struct release {
    void operator()(ucp_config_t* native) const noexcept { ucp_config_release(native); }
  };

  std::unique_ptr<ucp_config_t, release> native_;
  std::map<std::string, std::string, std::less<>> modified_;
};

}  // namespace coucx
