#pragma once

#include <map>
#include <unordered_map>

#include "coucx/core/detail/connection/connection.hpp"

namespace coucx::detail {

/// Makes a worker's endpoints so that they pair with its peers'.
///
/// UCX pairs the endpoints between two workers by the order of their creation. We count as it does, call an
/// endpoint's place its ordinal, and make any that we lack, so that one more on either side does not shift
/// every later pair.
class pairing_table {
 public:
  explicit pairing_table(worker_state& worker) noexcept : worker_(worker) {}

  /// Gives the endpoint that `peer` has already opened to us, or else a new one.
  [[nodiscard]] ref<connection> endpoint_to(const address& peer);
  [[nodiscard]] ref<connection> new_endpoint_to(const address& peer);
  /// Gives the counterpart of `peer`'s endpoint with that ordinal.
  [[nodiscard]] ref<connection> endpoint_paired_with(const address& peer, std::uint64_t ordinal);
  void make_endpoints_up_to(const address& peer, std::uint64_t ordinal);

  /// Lets go of an endpoint that is unclaimed.
  void forget(const connection& endpoint) noexcept;
  void clear() noexcept { peers_.clear(); }

 private:
  struct peer_entry {
    std::uint64_t next_ordinal = 0;
    std::map<std::uint64_t, ref<connection>> unclaimed;  // Opened by the peer, and wanted by nobody here yet.
  };

  [[nodiscard]] ref<connection> create(const address& peer);
  [[nodiscard]] ref<connection> claim(ref<connection> endpoint);

  worker_state& worker_;
  std::unordered_map<std::uint64_t, peer_entry> peers_;  // By the peer worker's id.
};

}  // namespace coucx::detail
