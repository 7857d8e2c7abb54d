#pragma once

#include <array>
#include <coucx/coucx.hpp>

namespace coucx::testing {

/// The ways to connect, which between them use every kind of worker.
enum class way : std::uint8_t {
  chosen,
  shared_worker,
  listener,
  by_address,
  shared_fate,
  shared_fate_and_worker
};

inline constexpr std::array all_ways{way::chosen,     way::shared_worker, way::listener,
                                     way::by_address, way::shared_fate,   way::shared_fate_and_worker};

/// One side of the connections that are made in one way.
class site {
 public:
  site(event_loop& loop, config settings, way how, context_options options = {},
       std::string listener_host = "127.0.0.1");

  /// Gives the port.
  [[nodiscard]] std::uint16_t listen();
  task<endpoint> accept();
  task<endpoint> dial(std::uint16_t port);

  [[nodiscard]] context& ucx() { return ucx_; }
  /// Receives a tag from `peer`, in whichever way this kind of worker allows.
  task<tag_info> tag_recv(endpoint& peer, mutable_buffer into, tag_t tag);
  task<tag_message> tag_recv_message(endpoint& peer, tag_t tag);
  /// Null unless tags are received through a worker.
  [[nodiscard]] worker* shared() { return shared_ ? &*shared_ : nullptr; }

 private:
  task<endpoint> trade_addresses(endpoint over);

  event_loop& loop_;
  way how_;
  std::string listener_host_;
  context ucx_;
  std::optional<worker> shared_;
  std::optional<acceptor> acceptor_;
  std::optional<listener> listener_;
};

}  // namespace coucx::testing
