#include "coucx/net/region_server.hpp"

#include <future>
#include <thread>

#include "coucx/base/log.hpp"

#include "coucx/coro/when.hpp"

namespace coucx {

class region_server::state {
 public:
  state(const context& ucx, const memory_catalog& regions, session for_each_peer)
      : ucx_(ucx.state()), catalog_(regions.serialise()), session_(std::move(for_each_peer)) {}
  state(const state&) = delete;
  state& operator=(const state&) = delete;
  ~state() {
    is_stopping_ = true;
    if (loop) loop->stop();
  }

  /// Returns once it is listening.
  void start(const std::string& host, std::uint16_t wanted, acceptor_options options) {
    std::packaged_task listen(
        [&] { port = door_.emplace(loop.emplace(), ucx_, host, wanted, std::move(options)).port(); });
    auto listening = listen.get_future();
    thread_ = std::jthread([this, listen = std::move(listen)]() mutable {
      listen();
      if (door_) run();
    });
    listening.get();
  }

  std::optional<event_loop> loop;
  std::uint16_t port = 0;

 private:
  void run() noexcept {
    task_group peers;
    while (!is_stopping_) {
      try {
        loop->run(accept_all(peers));
      } catch (const std::exception& failure) {
        if (!is_stopping_) detail::log(log_level::warning, {"a region_server caught: ", failure.what()});
      }
    }
    door_.reset();
  }

  task<> accept_all(task_group& peers) {
    for (;;) peers.spawn(serve(co_await door_->accept()));
  }

  task<> serve(endpoint peer) try {
    auto rest = session_ ? session_(peer) : until_closed(peer);
    co_await when_all(peer.tag_send(catalog_, catalog_tag), std::move(rest));
    co_await peer.close();
  } catch (const std::exception& failure) {
    detail::log(dynamic_cast<const error*>(&failure) != nullptr ? log_level::info : log_level::warning,
                failure.what());
  }

  static task<> until_closed(endpoint& peer) { co_await peer.closed(); }

  const context ucx_;
  const std::vector<std::byte> catalog_;
  const session session_;
  std::optional<acceptor> door_;
  std::atomic<bool> is_stopping_ = false;
  std::jthread thread_;
};

region_server::region_server(const context& ucx, const std::string& host, std::uint16_t port,
                             const memory_catalog& regions, session for_each_peer, acceptor_options options)
    : state_(std::make_unique<state>(ucx, regions, std::move(for_each_peer))) {
  if (!ucx.options().shared_between_threads)
    detail::raise(errc::invalid_argument,
                  "making a region_server (its context must be shared_between_threads)");
  state_->start(host, port, std::move(options));
}

region_server::~region_server() = default;

std::uint16_t region_server::port() const noexcept { return state_->port; }

event_loop& region_server::loop() noexcept { return *state_->loop; }

task<std::vector<remote_memory>> import_regions(endpoint& server) {
  const tag_message received = co_await server.tag_recv_message(region_server::catalog_tag);
  co_return memory_catalog::parse(received.data).import(server);
}

}  // namespace coucx
