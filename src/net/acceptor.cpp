#include "coucx/net/acceptor.hpp"

#include <sys/epoll.h>

#include <deque>
#include <optional>

#include "coucx/base/log.hpp"
#include "coucx/io/timer.hpp"
#include "net/server_handshake.hpp"

namespace coucx {
namespace detail {

class acceptor_state final : public counted {
 public:
  acceptor_state(worker_source workers, const std::string& host, std::uint16_t port, acceptor_options options)
      : workers_(std::move(workers)),
        options_(std::move(options)),
        socket_(tcp_socket::listen(host, port, options_.share_port)),
        turns_(options_.max_handshakes) {
    if (options_.max_handshakes == 0 || options_.backlog == 0) {
      raise(errc::invalid_argument, "making an acceptor (max_handshakes and backlog must be at least 1)");
    }
    workers_.loop().post(start_);  // The loop may be about to move to another thread.
  }

  void drop_handle() noexcept {
    start_.unlink();
    tasks_.reset();
    socket_.reset();
    ready_.clear();
    last_shared_worker_ = {};
    arrived_.notify_all();
  }

  static task<endpoint> accept(ref<acceptor_state> self) {
    if (!self) raise(errc::invalid_handle, "accept");
    co_await checkpoint();
    while (self->socket_ && self->ready_.empty()) co_await self->arrived_.wait("accept");
    if (!self->socket_) raise(errc::cancelled, "accept");
    endpoint peer = std::move(self->ready_.front());
    self->ready_.pop_front();
    self->room_.notify_all();
    co_return std::move(peer);
  }

  [[nodiscard]] const tcp_socket& socket() const { return *socket_; }

 private:
  /// A client that has yet to make its request.
  struct silent_client : list_hook<> {
    explicit silent_client(const tcp_socket& connected) : socket(connected) {}
    const tcp_socket& socket;
    const clock::time_point since = clock::now();
  };

  void start() {
    try {
      if (!tasks_) tasks_.emplace();
      tasks_->spawn(listen());
    } catch (const std::bad_alloc&) {
      workers_.loop().defer(start_);
    }
  }

  task<> listen() {
    for (bool was_short = false;;) {
      try {
        if (std::exchange(was_short, false)) co_await yield();
        co_await take_clients();
      } catch (const std::bad_alloc&) {
        was_short = true;
      }
    }
  }

  task<> take_clients() {
    const std::string waiting_for = "accept on " + socket_->address().to_string();
    for (;;) {
      co_await checkpoint();
      while (ready_.size() >= options_.backlog) co_await room_.wait("accept");
      if (!has_room()) {
        co_await make_room();
        continue;
      }
      auto client = caught([this] { return socket_->try_accept(); });
      if (!client) {
        // Typically out of descriptors. The client stays in the kernel's queue meanwhile.
        log(log_level::warning, "accept: " + client.error().message());
        co_await make_room();
      } else if (*client) {
        tasks_->spawn(admit(std::move(**client)));
      } else {
        co_await until_ready(socket_->fd(), EPOLLIN, waiting_for);
      }
    }
  }

  // With no client in hand we always take one, if only to tell it what has run out.
  [[nodiscard]] bool has_room() const noexcept {
    const std::size_t descriptors = 1 + ((clients_ + 1) * server_handshake::descriptors_for_ucx);
    return clients_ == 0 || (clients_ - std::min(clients_, options_.max_handshakes) < options_.backlog &&
                             has_free_descriptors(descriptors + descriptor_reservation::margin));
  }

  task<> make_room() {
    // An honest client is silent for a moment too, while its loop is busy with its other connections.
    constexpr auto patience = std::chrono::seconds(1);
    if (!silent_.empty() && clock::now() - silent_.front().since > patience)
      silent_.pop_front().socket.hang_up();
    [[maybe_unused]] const auto freed =
        co_await with_timeout(std::chrono::milliseconds(50), as_result(room_.wait("accept")));
  }

  task<> admit(tcp_socket socket) {
    ++clients_;
    std::string name;
    std::optional<server_handshake> client;
    try {
      name = socket.address().to_string();
      client.emplace(workers_, std::move(socket), options_.connection.host_timeout);
      auto peer = co_await with_timeout(options_.connection.handshake_timeout, shake_hands(*client));
      if (!peer.state().worker->one_peer()) last_shared_worker_ = ref(peer.state().worker);
      ready_.push_back(std::move(peer));
      arrived_.notify_all();
    } catch (const std::exception& failure) {
      const auto* ours = dynamic_cast<const error*>(&failure);
      log(ours != nullptr && ours->code() == errc::no_resources ? log_level::warning : log_level::info,
          {"turned ", name, " away: ", failure.what()});
      if (client) client->refuse(failure);
    }
    --clients_;
    room_.notify_all();
  }

  task<endpoint> shake_hands(server_handshake& client) {
    if (options_.admit && !options_.admit(client.socket().address()))
      raise(errc::refused, "this address is not admitted");
    silent_client silent(client.socket());
    silent_.push_back(silent);
    const auto request = co_await client.first_request();
    silent.unlink();
    const auto turn = co_await turns_.acquire();
    co_return co_await client.run(request);
  }

  worker_source workers_;
  acceptor_options options_;
  std::optional<tcp_socket> socket_;
  std::deque<endpoint> ready_;
  wait_list arrived_;
  wait_list room_;
  list<silent_client> silent_;
  std::size_t clients_ = 0;  // Those that are silent, wait for a turn or have one.
  semaphore turns_;
  ref<polled_worker> last_shared_worker_;  // Kept, so that the next client need not wait for a new one.
  member_job<acceptor_state, &acceptor_state::start> start_{*this};
  std::optional<task_group> tasks_;
};

}  // namespace detail

acceptor::acceptor(event_loop& loop, const context& ucx, const std::string& host, std::uint16_t port,
                   acceptor_options options)
    : state_(detail::make_ref<detail::acceptor_state>(detail::worker_source{loop.state(), ucx.state()}, host,
                                                      port, std::move(options))) {}

acceptor::acceptor(worker& local, const std::string& host, std::uint16_t port, acceptor_options options)
    : state_(detail::make_ref<detail::acceptor_state>(detail::worker_source(local.state()), host, port,
                                                      std::move(options))) {}

acceptor::acceptor(acceptor&&) noexcept = default;
acceptor& acceptor::operator=(acceptor&&) noexcept = default;
acceptor::~acceptor() = default;

task<endpoint> acceptor::accept() { return detail::acceptor_state::accept(detail::ref(state_.get())); }

const socket_address& acceptor::local_address() const {
  if (!state_) detail::raise(errc::invalid_handle, "acceptor");
  return state_->socket().address();
}

int acceptor::native_handle() const noexcept { return state_ ? state_->socket().fd() : -1; }

}  // namespace coucx
