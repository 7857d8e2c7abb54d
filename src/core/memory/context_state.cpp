#include "coucx/core/detail/memory/context_state.hpp"

#include "core/ucx/version.hpp"
#include "coucx/core/detail/ucx/status.hpp"

namespace coucx::detail {
namespace {

std::uint64_t native_features(feature wanted) {
  // Active messages carry our control traffic, and tags our copies of device memory.
  std::uint64_t features = UCP_FEATURE_WAKEUP | UCP_FEATURE_AM | UCP_FEATURE_TAG;
  if (includes(wanted, feature::stream)) features |= UCP_FEATURE_STREAM;
  if (includes(wanted, feature::rma)) features |= UCP_FEATURE_RMA;
  if (includes(wanted, feature::atomic)) features |= UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64;
  return features;
}

}  // namespace

/// Copies to and from device memory by sending it from a worker to itself, so that we need no GPU library.
class device_copier {
 public:
  device_copier() = default;
  device_copier(const device_copier&) = delete;
  device_copier& operator=(const device_copier&) = delete;
  ~device_copier() {
    if (loopback_ != nullptr) {
      const ucp_request_param_t param{};
      wait(ucp_ep_close_nbx(loopback_, &param));
    }
    if (worker_ != nullptr) ucp_worker_destroy(worker_);
  }

  ucs_status_t copy(ucp_context_h context, mutable_buffer to, const_buffer from) noexcept {
    if (const ucs_status_t code = open(context); code != UCS_OK) return code;
    ucp_request_param_t param{};
    param.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    param.memory_type = to_native(to.type());
    void* receive = ucp_tag_recv_nbx(worker_, to.data(), from.size(), 0, 0, &param);
    if (UCS_PTR_IS_ERR(receive)) return UCS_PTR_STATUS(receive);
    param.memory_type = to_native(from.type());
    const ucs_status_t sent = wait(ucp_tag_send_nbx(loopback_, from.data(), from.size(), 0, &param));
    if (sent != UCS_OK && receive != nullptr) ucp_request_cancel(worker_, receive);
    const ucs_status_t received = wait(receive);
    return sent != UCS_OK ? sent : received;
  }

 private:
  ucs_status_t open(ucp_context_h context) noexcept {
    if (loopback_ != nullptr) return UCS_OK;
    ucp_worker_params_t settings{};
    settings.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    settings.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    ucs_status_t code = worker_ != nullptr ? UCS_OK : ucp_worker_create(context, &settings, &worker_);
    ucp_worker_attr_t attributes{};
    attributes.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS;
    if (code == UCS_OK) code = ucp_worker_query(worker_, &attributes);
    if (code != UCS_OK) return code;
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address = attributes.address;
    code = ucp_ep_create(worker_, &params, &loopback_);
    ucp_worker_release_address(worker_, attributes.address);
    return code;
  }

  ucs_status_t wait(ucs_status_ptr_t returned) noexcept {
    if (!UCS_PTR_IS_PTR(returned)) return UCS_PTR_STATUS(returned);
    while (ucp_request_check_status(returned) == UCS_INPROGRESS) ucp_worker_progress(worker_);
    const ucs_status_t code = ucp_request_check_status(returned);
    ucp_request_free(returned);
    return code;
  }

  ucp_worker_h worker_ = nullptr;
  ucp_ep_h loopback_ = nullptr;
};

context_state::context_state(config settings, const context_options& chosen) : options(chosen) {
  if (settings.native_handle() == nullptr) raise(errc::invalid_handle, "config");
  if (options.receive_limit < (std::size_t{4} << 20) || options.receive_limit > (std::size_t{1} << 60)) {
    raise(errc::invalid_argument, "making a context (receive_limit must be from 4 MiB to 1 EiB)");
  }
  if (!options.shared_fate) {
    widest_segments = apply_tuned_defaults(settings);
    self_registered = least_self_registered(settings);
  }
  // Without failure handling, UCX names endpoints by their addresses, and follows one even in a message
  // that arrives after we have closed it.
  if (options.shared_fate && !settings.get("PROTO_INDIRECT_ID")) settings.modify("PROTO_INDIRECT_ID", "on");
  transport = transport_settings_of(settings);

  ucp_params_t params{};
  params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
  params.features = native_features(options.features);
  params.mt_workers_shared = options.shared_between_threads ? 1 : 0;
  check(ucp_init(&params, settings.native_handle(), &native),
        "making a context (see UCX_TLS and UCX_NET_DEVICES)");

  const std::string resources =
      ucx::printed_by([this](FILE* stream) { ucp_context_print_info(native, stream); });
  if (resources.find(" posix/") != std::string::npos)
    shm_directory = settings.get("POSIX_DIR").value_or("/dev/shm");
}

context_state::~context_state() {
  if (origin.inherited()) {
    [[maybe_unused]] const auto* parents = copier_.release();
    return;
  }
  copier_.reset();
  ucp_cleanup(native);
}

status context_state::copy_through_ucx(mutable_buffer to, const_buffer from) noexcept {
  if (from.size() == 0) return {};
  const std::lock_guard lock(copier_mutex_);
  if (!copier_) copier_.reset(new (std::nothrow) device_copier);
  return copier_ ? status::from_value(copier_->copy(native, to, from)) : errc::no_resources;
}

status gather(context_state& copier, std::span<const const_buffer> pieces, std::byte* to) noexcept {
  for (const const_buffer& piece : pieces) {
    if (const status copied = copier.copy({to, piece.size()}, piece); copied.failed()) return copied;
    to += piece.size();
  }
  return {};
}

status scatter(context_state& copier, const_buffer from, std::span<const mutable_buffer> pieces,
               std::size_t offset) noexcept {
  std::size_t done = 0;
  for (const mutable_buffer& piece : pieces) {
    const std::size_t skipped = std::min(offset, piece.size());
    const std::size_t count = std::min(piece.size() - skipped, from.size() - done);
    const status copied =
        copier.copy({piece.data() + skipped, count, piece.type()}, {from.data() + done, count, from.type()});
    if (copied.failed()) return copied;
    offset -= skipped;
    done += count;
  }
  return {};
}

}  // namespace coucx::detail
