#pragma once

#include <map>
#include <set>
#include <span>
#include <unordered_map>
#include <vector>

#include "coucx/core/detail/connection/connection.hpp"

namespace coucx::detail {

/// Makes a worker's endpoints so that they pair with its peers'.
///
/// UCX pairs the endpoints between two workers by the order of their creation. We count as it does, call an
/// endpoint's place its ordinal, and make any that we lack, so that one more on either side does not shift
/// every later pair. An endpoint that nobody here has asked for yet is unclaimed, and the table owns it.
class pairing_table {
 public:
  explicit pairing_table(worker_state& worker) noexcept : worker_(worker) {}

  // Without a handshake.

  /// Gives the endpoint that `peer` has already opened to us, or else a new one.
  [[nodiscard]] ref<connection> endpoint_to(const address& peer);
  /// `peer` has greeted us from its endpoint with that ordinal.
  void meet(const address& peer, std::uint64_t ordinal);

  // In a handshake, the client proposes an ordinal, and the server joins it. If two workers propose the same
  // one to each other, that pair goes to the client with the lower id, and the other proposes again.

  /// Gives a new endpoint. One of the next three must follow.
  [[nodiscard]] ref<connection> propose(const address& peer, bool shared_memory);
  /// The peer has joined it.
  void confirm(connection& proposed) noexcept;
  /// The peer uses that ordinal for something else, for which the endpoint stays here.
  void concede(const connection& proposed) noexcept;
  /// The handshake has failed. Tells whether the endpoint is the caller's to end.
  [[nodiscard]] bool withdraw(connection& proposed) noexcept;
  /// The withdrawn ordinals that `peer` has yet to hear of, and then those that it has heard of.
  [[nodiscard]] std::vector<std::uint64_t> withdrawn(const address& peer);
  void forget_withdrawn(const address& peer, std::span<const std::uint64_t> ordinals) noexcept;

  /// Gives the counterpart of the endpoint that `peer` has proposed; null if we use that ordinal otherwise.
  [[nodiscard]] ref<connection> join(const address& peer, bool shared_memory, std::uint64_t ordinal,
                                     std::span<const std::uint64_t> withdrawn);

  /// Lets go of an endpoint that is unclaimed.
  void forget(const connection& endpoint) noexcept;
  void clear() noexcept { unclaimed_.clear(); }
  /// How many endpoints it has made.
  [[nodiscard]] std::uint64_t made() const noexcept { return made_; }

 private:
  /// A peer worker's id, and an ordinal.
  using place = std::pair<std::uint64_t, std::uint64_t>;
  [[nodiscard]] static place place_of(const connection& endpoint) noexcept {
    return {endpoint.peer_address.profile().id, endpoint.ordinal};
  }

  void notice_closed_sockets() noexcept;
  /// The endpoint counts as withdrawn until it is adopted.
  [[nodiscard]] ref<connection> create(const address& peer, bool shared_memory);
  void adopt(const ref<connection>& made);
  /// Makes those that we lack. Any that are `withdrawn` end at once.
  void catch_up(const address& peer, bool shared_memory, std::uint64_t ordinal,
                std::span<const std::uint64_t> withdrawn);
  ref<connection> claim(ref<connection> endpoint) noexcept;

  worker_state& worker_;
  std::unordered_map<std::uint64_t, std::uint64_t> next_ordinals_;  // By the peer worker's id.
  std::map<place, ref<connection>> unclaimed_;
  std::set<place> proposed_;
  std::set<place> withdrawn_;
  std::uint64_t made_ = 0;
};

}  // namespace coucx::detail
