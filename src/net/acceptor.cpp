#include "coucx/net/acceptor.hpp"

#include <deque>
#include <optional>

#include "coucx/base/log.hpp"
#include "coucx/io/timer.hpp"
#include "net/handshake.hpp"

namespace coucx {
namespace detail {

class acceptor_state final : public counted {
  using step = handshake_message::type;

 public:
  acceptor_state(reactor& loop, worker_source workers, const std::string& host, std::uint16_t port,
                 acceptor_options options)
      : workers_(std::move(workers)),
        options_(std::move(options)),
        socket_(tcp_socket::listen(host, port, options_.share_port)) {
    if (options_.max_handshakes == 0 || options_.backlog == 0) {
      raise(errc::invalid_argument, "making an acceptor (max_handshakes and backlog must be at least 1)");
    }
    loop.post(start_);  // The loop may be about to move to another thread.
  }

  void drop_handle() noexcept {
    start_.unlink();
    tasks_.reset();
    socket_.reset();
    ready_.clear();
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
  /// A client that has yet to make its request. It costs only a socket, and gives way to newer ones.
  struct silent_client : list_hook<> {
    explicit silent_client(const tcp_socket& connected) : socket(connected) {}
    const tcp_socket& socket;
  };

  void start() { tasks_.emplace().spawn(listen()); }

  task<> listen() {
    for (;;) {
      while (ready_.size() >= options_.backlog ||
             (handshakes_ >= options_.max_handshakes && silent_.empty())) {
        co_await room_.wait("accept");
      }
      auto client = co_await as_result(socket_->accept());
      if (!client) {
        // Typically out of descriptors. The client stays in the kernel's queue meanwhile.
        log(log_level::warning, "accept: " + client.error().message());
        if (!silent_.empty()) silent_.pop_front().socket.hang_up();
        co_await sleep_for(std::chrono::milliseconds(50));
        continue;
      }
      // A burst of real clients is silent for a moment too, while their loop makes workers for the others.
      if (handshakes_ >= options_.max_handshakes) co_await make_room();
      tasks_->spawn(admit(std::move(*client)));
    }
  }

  task<> make_room() {
    constexpr auto patience = std::chrono::milliseconds(500);
    if (clock::now() - last_request_ < patience) {
      [[maybe_unused]] const auto freed = co_await with_timeout(patience, as_result(room_.wait("accept")));
    }
    if (handshakes_ >= options_.max_handshakes && !silent_.empty()) silent_.pop_front().socket.hang_up();
  }

  task<> admit(tcp_socket client) {
    ++handshakes_;
    const std::string name = client.address().to_string();
    try {
      auto peer = co_await with_timeout(options_.connection.handshake_timeout, shake_hands(client));
      ready_.push_back(std::move(peer));
      arrived_.notify_all();
    } catch (const std::exception& failure) {
      const auto* ours = dynamic_cast<const error*>(&failure);
      log(ours != nullptr && ours->code() == errc::no_resources ? log_level::warning : log_level::info,
          "turned " + name + " away: " + failure.what());
      send_refusal(client, failure);
    }
    --handshakes_;
    room_.notify_all();
  }

  task<endpoint> shake_hands(tcp_socket& client) {
    if (options_.admit && !options_.admit(client.address()))
      raise(errc::refused, "this address is not admitted");
    client.detect_silence(options_.connection.host_timeout);
    silent_client silent(client);
    silent_.push_back(silent);
    const auto request = co_await expect_handshake(client, step::request);
    silent.unlink();
    last_request_ = clock::now();
    co_await yield();  // Making a worker takes milliseconds; established connections go first.

    const auto local = workers_.get(request.number != 0);
    const auto ours = local->own_address().serialise();
    co_await send_handshake(client, step::offer, 0, ours);
    const auto created = co_await expect_handshake(client, step::created);
    endpoint peer(local->pairing.endpoint_paired_with(address::parse(created.body), created.number));
    co_await until_transport_connected(peer.state());
    co_await send_handshake(client, step::created, 0, {});
    co_await finish_handshake(peer.state(), client);
    co_return std::move(peer);
  }

  worker_source workers_;
  acceptor_options options_;
  std::optional<tcp_socket> socket_;
  std::deque<endpoint> ready_;
  wait_list arrived_;
  wait_list room_;
  list<silent_client> silent_;
  std::size_t handshakes_ = 0;
  clock::time_point last_request_;
  member_job<acceptor_state, &acceptor_state::start> start_{*this};
  std::optional<task_group> tasks_;
};

}  // namespace detail

acceptor::acceptor(event_loop& loop, const context& ucx, const std::string& host, std::uint16_t port,
                   acceptor_options options)
    : state_(detail::make_ref<detail::acceptor_state>(*loop.state(),
                                                      detail::worker_source{loop.state(), ucx.state(), {}},
                                                      host, port, std::move(options))) {}

acceptor::acceptor(worker& local, const std::string& host, std::uint16_t port, acceptor_options options)
    : state_(detail::make_ref<detail::acceptor_state>(
          *local.state().loop, detail::worker_source{{}, {}, detail::ref(&local.state())}, host, port,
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
