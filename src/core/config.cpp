#include "coucx/core/config.hpp"

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>

#include "core/ucx/option_tables.hpp"
#include "core/ucx/version.hpp"
#include "coucx/core/detail/ucx/process_hooks.hpp"
#include "coucx/core/detail/ucx/status.hpp"

namespace coucx {
namespace {

using detail::find_option;
using detail::option_match;

// UCX only stores a transport's option here, and ignores it later if the value is bad.
bool accepts(const ucs_config_field_t& field, const std::string& value) {
  alignas(std::max_align_t) std::array<char, 1024> parsed{};
  if (field.parser.read(value.c_str(), parsed.data(), field.parser.arg) != 1) return false;
  field.parser.release(parsed.data(), field.parser.arg);
  return true;
}

[[noreturn]] void reject(std::string_view name, std::string_view why) {
  detail::raise(errc::invalid_argument,
                "setting UCX_" + detail::printable(name) + " (" + std::string(why) + ')');
}

// Older versions need a transport's option spelt without the transport's prefix.
std::string spelling_for_ucx(const std::string& name, const option_match& match) {
  if (detail::ucx::accepts_transport_prefix() || !find_option(name, false).fields.empty()) return name;
  const std::string& prefix = *match.prefixes.begin();
  std::string bare = name.substr(prefix.size());
  if (prefix == "POSIX_" || prefix == "SYSV_") {
    if (!find_option("MM_" + bare, false).fields.empty()) return "MM_" + bare;
  }
  if (find_option(bare, false).prefixes != match.prefixes) {
    reject(name, "this version of UCX takes it only from the environment");
  }
  return bare;
}

std::string_view trimmed(std::string_view text, std::string_view blanks = " \t\r") {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::string without_prefix(std::string_view name) {
  return std::string(name.starts_with("UCX_") ? name.substr(4) : name);
}

}  // namespace

config::config() {
  detail::install_process_hooks();
  ucp_config_t* read = nullptr;
  detail::check(ucp_config_read(nullptr, nullptr, &read), "reading the UCX_* environment variables");
  native_.reset(read);
}

config& config::modify(std::string_view name, std::string_view value) {
  if (!native_) detail::raise(errc::invalid_handle, "config");
  const std::string key = without_prefix(name);
  const std::string text(value);
  const option_match match = find_option(key, true);
  if (match.fields.empty()) reject(key, "no such option");
  if (std::ranges::none_of(match.fields, [&](const auto* field) { return accepts(*field, text); })) {
    reject(key, "bad value \"" + detail::printable(text) + '"');
  }
  const bool is_global = find_option(key, false).prefixes.contains("");
  const std::string spelling = is_global ? key : spelling_for_ucx(key, match);
  if (ucp_config_modify(native_.get(), spelling.c_str(), text.c_str()) != UCS_OK) {
    reject(key, "UCX takes it only from the environment");
  }
  modified_[key] = text;
  return *this;
}

config& config::load(const std::string& path) {
  std::ifstream file(path);
  std::string raw;
  for (int number = 1; std::getline(file, raw); ++number) {
    constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
    if (number == 1 && raw.starts_with(byte_order_mark)) raw.erase(0, byte_order_mark.size());
    const std::string_view line = trimmed(raw);
    if (line.empty() || line.starts_with('#') || line.starts_with(';')) continue;
    const std::string where = detail::printable(path) + " line " + std::to_string(number) + ": ";
    const auto equals = line.find('=');
    if (equals == std::string_view::npos)
      detail::raise(errc::invalid_argument, where + "expected NAME=value");
    try {
      modify(trimmed(line.substr(0, equals)), trimmed(line.substr(equals + 1), " \t\""));
    } catch (const error& failure) {
      throw error(failure.code(), where + std::string(failure.context()));
    }
  }
  if (!file.eof()) detail::raise_errno("reading " + detail::printable(path));
  return *this;
}

std::optional<std::string> config::get(std::string_view name) const {
  const std::string key = without_prefix(name);
  if (const auto found = modified_.find(key); found != modified_.end()) return found->second;
  return detail::configured_value(key);
}

std::string config::to_string() const {
  if (!native_) detail::raise(errc::invalid_handle, "config");
  std::string text = detail::ucx::printed_by(
      [this](FILE* stream) { ucp_config_print(native_.get(), stream, "", UCS_CONFIG_PRINT_CONFIG); });
  for (const auto& [name, value] : modified_) {
    const std::string start = "UCX_" + name + '=';
    if (!text.contains(start)) text.append(start).append(value) += '\n';
  }
  return text;
}

// UCX cannot copy a configuration, so this repeats whatever differs from a fresh one, however it was set.
config config::copy() const {
  std::istringstream lines(to_string());
  config made;
  for (const auto& [name, value] : modified_) made.modify(name, value);
  const std::string fresh = '\n' + made.to_string();
  for (std::string line; std::getline(lines, line);) {
    const auto equals = line.find('=');
    if (equals != std::string::npos && !fresh.contains('\n' + line + '\n'))
      made.modify(line.substr(0, equals), line.substr(equals + 1));
  }
  return made;
}

}  // namespace coucx
