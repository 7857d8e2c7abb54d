#include "coucx/core/detail/ucx/context_set.hpp"

#include <algorithm>
#include <sstream>

#include "core/ucx/tuning.hpp"
#include "core/ucx/version.hpp"
#include "coucx/base/log.hpp"
#include "coucx/core/detail/ucx/request_room.hpp"
#include "coucx/core/detail/ucx/status.hpp"

namespace coucx::detail {
namespace {

std::uint64_t native_features(feature wanted, const hardware& needs) {
  // Active messages carry our control traffic, and restock() needs tags.
  std::uint64_t features = UCP_FEATURE_AM | UCP_FEATURE_TAG;
  if (needs.polled.empty()) features |= UCP_FEATURE_WAKEUP;
  if (includes(wanted, feature::stream)) features |= UCP_FEATURE_STREAM;
  if (includes(wanted, feature::rma)) features |= UCP_FEATURE_RMA;
  if (includes(wanted, feature::atomic)) features |= UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64;
  return features;
}

// UCX has no call for these. It prints each as "#  resource 2  :  md 1  dev 1  flags a- ud_verbs/mlx5_0:1".
std::vector<transport_resource> resources_of(ucp_context_h context) {
  std::istringstream words(
      ucx::printed_by([context](FILE* stream) { ucp_context_print_info(context, stream); }));
  std::vector<transport_resource> found;
  for (std::string word, flags, name; words >> word;) {
    if (word != "flags" || !(words >> flags >> name)) continue;
    const auto slash = name.find('/');
    found.push_back({name.substr(0, slash), name.substr(slash + 1), flags.starts_with('a')});
  }
  return found;
}

}  // namespace

context_set::context_set(config chosen, const context_options& options)
    : options_(options),
      chosen_(std::move(chosen)),
      can_be_wide_(!options.shared_fate && allows_wide_segments(chosen_)),
      devices_are_chosen_(chosen_.get("NET_DEVICES").value_or("all") != "all") {
  // Only a context can tell what there is. It serves as the general one unless that calls for other settings.
  transport_context first = make({});
  available_ = first.resources;
  needs_ = hardware::of(available_, !options.shared_fate);
  if (needs_.polled.empty() && (options.shared_fate || !needs_.pins_memory()))
    made_.push_back(std::move(first));
  if (!options.shared_fate && std::ranges::count(available_, "rocm_ipc", &transport_resource::transport) != 0)
    log(log_level::info, "rocm_ipc cannot report a peer's failure, so it is used only under shared fate");
}

const transport_context& context_set::get(context_purpose purpose) {
  if (options_.shared_fate && purpose.kind != context_kind::device_copy) purpose = {};
  if (devices_are_chosen_) purpose.interface.clear();
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(made_, purpose, &transport_context::purpose);
  return found != made_.end() ? *found : made_.emplace_back(make(std::move(purpose)));
}

bool context_set::has(context_kind kind) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(made_,
                             [kind](const transport_context& each) { return each.purpose.kind == kind; });
}

bool context_set::offers(context_kind kind) const noexcept {
  return std::ranges::any_of(
      available_, [kind](const transport_resource& each) { return !each.auxiliary && carries(kind, each); });
}

transport_context context_set::make(context_purpose purpose) const {
  transport_context made;
  config settings = chosen_.copy();
  // On every transport, a shorter send must not wait for a receive.
  if (purpose.kind != context_kind::device_copy && !settings.get("RNDV_THRESH"))
    settings.modify("RNDV_THRESH", std::to_string(rendezvous_threshold));
  allow_listening_again(settings);
  keep_pages_for_children(settings);
  if (options_.shared_fate && purpose.kind == context_kind::general) {
    made.needs = needs_;
    apply_shared_fate_defaults(settings);
  } else {
    made.needs = hardware::of(select_transports(settings, purpose, available_), true);
    apply_tuned_defaults(settings, purpose, made.needs);
    made.self_registered = least_self_registered(settings, made.needs);
  }
  if (!made.needs.polled.empty())
    log(log_level::info,
        made.needs.polled + " has no events, so the loop polls its workers instead of sleeping");
  refuse_unworkable(settings,
                    includes(options_.features, feature::rma) && (options_.shared_fate || made.needs.cards));
  made.shares_memory = purpose.kind != context_kind::one_peer || reports_failure_over_shm(settings);
  made.settings = transport_settings_of(settings);
  made.eager_below = eager_limit_of(settings);

  ucp_params_t params{};
  params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
  params.features = purpose.kind == context_kind::device_copy
                        ? std::uint64_t{UCP_FEATURE_TAG}
                        : native_features(options_.features, made.needs);
  params.mt_workers_shared = options_.shared_between_threads ? 1 : 0;
  ask_for_request_room(params);
  ucp_context_h native = nullptr;
  check(ucp_init(&params, settings.native_handle(), &native),
        "making a context" + (purpose.interface.empty() ? "" : " for interface " + purpose.interface) +
            " (see UCX_TLS and UCX_NET_DEVICES)");
  made.native.reset(native);

  made.purpose = std::move(purpose);
  made.resources = resources_of(native);
  if (std::ranges::count(made.resources, "tcp", &transport_resource::transport) == 0)
    made.settings.tcp_send_segment = made.settings.tcp_receive_segment = 0;
  if (std::ranges::count(made.resources, "posix", &transport_resource::transport) != 0)
    made.shm_directory = settings.get("POSIX_DIR").value_or("/dev/shm");
  return made;
}

}  // namespace coucx::detail
