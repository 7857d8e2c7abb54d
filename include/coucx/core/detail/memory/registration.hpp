#pragma once

#include <algorithm>
#include <vector>

#include "coucx/base/buffer.hpp"
#include "coucx/core/detail/ucx/transport_context.hpp"

namespace coucx::detail {

/// Memory as one UCP context knows it.
class registration {
 public:
  /// `flags` are UCX's. Throws if it fails.
  registration(const transport_context& ucx, mutable_buffer bytes, unsigned flags = 0);

  /// One that shares nothing with UCX's cache, so that its key stops working when it is destroyed.
  [[nodiscard]] static registration exclusive(const transport_context& ucx, mutable_buffer bytes);

  [[nodiscard]] const transport_context& context() const noexcept { return *native_.get_deleter().ucx; }
  [[nodiscard]] ucp_mem_h native() const noexcept { return native_.get(); }
  [[nodiscard]] void* address() const;
  /// What a peer needs to reach the memory through a worker of that context.
  [[nodiscard]] std::vector<std::byte> remote_key() const;

 private:
  struct unmap {
    void operator()(ucp_mem_h native) const noexcept {
      if (!origin.inherited()) ucp_mem_unmap(ucx->native.get(), native);
    }
    const transport_context* ucx;
    fork_mark origin;
  };

  std::unique_ptr<ucp_mem, unmap> native_;
};

/// The one among `all` that is with `ucx`, which `make` gives if there is none yet.
template <std::invocable Make>
const registration& find_or_add(std::vector<registration>& all, const transport_context& ucx, Make make) {
  const auto found = std::ranges::find(all, &ucx, [](const registration& each) { return &each.context(); });
  return found != all.end() ? *found : all.emplace_back(make());
}

}  // namespace coucx::detail
