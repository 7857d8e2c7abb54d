#include "coucx/core/detail/memory/context_state.hpp"
#include "core/memory/device_copier.hpp"
#include "coucx/core/detail/memory/piece_cursor.hpp"

namespace coucx::detail {

namespace {

context_options checked(const context_options& options) {
  if (options.receive_limit < least_receive_limit || options.receive_limit > (std::size_t{1} << 60))
    raise(errc::invalid_argument, "making a context (receive_limit must be from 4 MiB to 1 EiB)");
  return options;
}

}  // namespace

context_state::context_state(config settings, const context_options& chosen)
    : options(checked(chosen)), transports(std::move(settings), chosen) {
  if (transports.needs().gpus) gpus_are_present = true;
}

context_state::~context_state() = default;

// Not inlined: operations are flattened, and would each get a copy of making a UCP context.
[[gnu::noinline]] status context_state::copy_through_ucx(mutable_buffer to, const_buffer from) noexcept try {
  if (from.size() == 0) return {};
  // UCX would crash.
  if (!transports.needs().gpus && !(cpu_may_touch(to) && cpu_may_touch(from)))
    return status::from_value(UCS_ERR_UNSUPPORTED);
  const std::lock_guard lock(copier_mutex_);
  if (!copier_)
    copier_ = std::make_unique<device_copier>(transports.get({context_kind::device_copy}).native.get());
  return status::from_value(copier_->copy(identified(to), identified(from)));
} catch (const std::exception&) {
  return errc::no_resources;
}

status gather(context_state& copier, std::span<const const_buffer> pieces, std::byte* to) noexcept {
  return piece_cursor(pieces).read(copier, 0, {to, total_size(pieces)});
}

status scatter(context_state& copier, const_buffer from, std::span<const mutable_buffer> pieces) noexcept {
  return piece_cursor(pieces).write(copier, 0, from);
}

}  // namespace coucx::detail
