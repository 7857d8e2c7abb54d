#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "coucx/core/memory_catalog.hpp"
#include "coucx/net/acceptor.hpp"

namespace coucx {

/// Serves regions from a thread and a loop of its own, for a program whose other threads compute.
///
/// Peers connect() to it, and then call import_regions(). A connection that fails goes to the log sink, and
/// disturbs no other.
/// @ingroup connections
class region_server {
 public:
  /// Runs on the server's thread for each peer, for example to receive its notifications. The connection is
  /// closed when it ends.
  using session = std::function<task<>(endpoint&)>;

  /// The tag on which each peer gets the catalog.
  static constexpr tag_t catalog_tag = all_tag_bits;

  /// Listens as an acceptor does. Without a session, a connection lasts until its peer ends it. Throws
  /// errc::invalid_argument unless `ucx` has context_options::shared_between_threads.
  region_server(const context& ucx, const std::string& host, std::uint16_t port,
                const memory_catalog& regions, session for_each_peer = {}, acceptor_options options = {});
  region_server(const region_server&) = delete;
  region_server& operator=(const region_server&) = delete;
  /// Destroys the sessions, drops the connections, and waits for the thread.
  ~region_server();

  /// The port that it listens on.
  [[nodiscard]] std::uint16_t port() const noexcept;
  /// The server's loop, for submit() and event_loop::post().
  [[nodiscard]] event_loop& loop() noexcept;

 private:
  class state;

  std::unique_ptr<state> state_;
};

/// Receives the catalog that a region_server sends once, and gives its regions. Cancelling it is harmless.
/// @ingroup connections
task<std::vector<remote_memory>> import_regions(endpoint& server);

}  // namespace coucx
