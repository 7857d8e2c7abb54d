#pragma once

#include <span>

#include "coucx/core/config.hpp"
#include "coucx/core/detail/ucx/transport_context.hpp"

namespace coucx::detail {

/// Whether `resource` is what connects peers in a context of that kind.
[[nodiscard]] bool carries(context_kind kind, const transport_resource& resource) noexcept;

/// Restricts `settings` to those of the `available` transports that `purpose` needs, and gives them.
std::vector<transport_resource> select_transports(config& settings, const context_purpose& purpose,
                                                  std::span<const transport_resource> available);

/// Applies our defaults for `purpose` wherever the user has chosen nothing.
void apply_tuned_defaults(config& settings, const context_purpose& purpose, const hardware& needs);

/// The few that a context with shared fate needs.
void apply_shared_fate_defaults(config& settings);

/// Lets a listener take a port that the connections of an earlier one still use, as an acceptor can.
void allow_listening_again(config& settings);

/// UCX has libibverbs keep registered pages from forked children, with whatever else lies on them, so that a
/// child crashes in malloc. Every context needs this: each opens the cards, and it holds for the whole
/// process.
void keep_pages_for_children(config& settings);

/// Whether the user's settings leave room for wide TCP segments.
[[nodiscard]] bool allows_wide_segments(const config& chosen);

/// The size from which we register a transfer's memory ourselves. With UCX's registration cache, or a card's,
/// an aborted rendezvous ends only when every other transfer of the same memory has, and then writes to its
/// worker, which may be gone. UCX exempts memory that comes with a registration.
[[nodiscard]] std::size_t least_self_registered(const config& tuned, const hardware& needs);

/// The size from which every message goes by rendezvous, or ours if that is larger.
[[nodiscard]] std::size_t eager_limit_of(const config& tuned);

[[nodiscard]] transport_settings transport_settings_of(const config& settings);
[[nodiscard]] bool reports_failure_over_shm(const config& tuned);

/// Throws errc::invalid_argument, naming the setting, where UCX would crash or fail without saying why.
void refuse_unworkable(const config& tuned, bool has_native_rma);

}  // namespace coucx::detail
