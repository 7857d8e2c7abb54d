#include "coucx/core/listener.hpp"

#include <deque>

#include "core/connection/worker_state.hpp"
#include "core/ucx/listener_calls.hpp"
#include "core/ucx/resources.hpp"
#include "core/ucx/worker_calls.hpp"
#include "coucx/base/log.hpp"
#include "coucx/coro/when.hpp"
#include "coucx/io/timer.hpp"
#include "io/tcp_socket.hpp"

namespace coucx {
namespace detail {

class listener_state final : public counted {
 public:
  listener_state(worker_state& local, const socket_address& address) : worker(&local) {
    if (local.one_peer()) raise(errc::invalid_argument, "listening on a worker for one peer");
    ucp_listener_params_t params{};
    params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    params.sockaddr = {address.native_handle(), address.size()};
    params.conn_handler = {on_request, this};
    ucp_listener_h made = nullptr;
    check(ucp_listener_create(local.native(), &params, &made), "listen on " + address.to_string());
    native.reset(made);
    local.touch();
  }

  ~listener_state() override {
    if (worker->context->origin.inherited()) return;
    try {
      const auto connections = worker->connections();
      destroy_listener(std::move(native), [&](const socket_address& client) {
        return std::ranges::count(connections, client.to_string(),
                                  [](const auto& each) { return each->label(); }) != 0;
      });
      worker->drain();
    } catch (const std::exception& failure) {
      log(log_level::warning, failure.what());
    }
  }

  void drop_handle() noexcept {
    open_ = false;
    arrived_.notify_all(errc::cancelled);
    for (; !requests_.empty(); requests_.pop_front()) reject(requests_.front());
  }

  void reject(ucp_conn_request_h request) const noexcept {
    if (worker->context->origin.inherited()) return;
    ucp_listener_reject(native.get(), request);
    worker->drain();
  }

  static task<connection_request> next(ref<listener_state> self) {
    if (!self) raise(errc::invalid_handle, "listener");
    co_await checkpoint();
    while (self->open_ && self->requests_.empty()) co_await self->arrived_.wait("listener::accept");
    if (!self->open_) raise(errc::cancelled, "listener::accept");
    ucp_conn_request_h request = self->requests_.front();
    self->requests_.pop_front();
    co_return connection_request(*self, request);
  }

  ref<worker_state> worker;
  listener_handle native;

 private:
  static void on_request(ucp_conn_request_h request, void* pointer) noexcept {
    auto& self = *static_cast<listener_state*>(pointer);
    if (!self.open_ || self.requests_.size() >= 4096) {
      ucp_listener_reject(self.native.get(), request);
      return;
    }
    try {
      self.requests_.push_back(request);
    } catch (const std::bad_alloc&) {
      ucp_listener_reject(self.native.get(), request);
    }
    self.arrived_.notify_all();
  }

  std::deque<ucp_conn_request_h> requests_;
  wait_list arrived_;
  bool open_ = true;
};

namespace {

/// UCX refuses a connection if these differ, and tells neither side why.
std::string what_must_match(const worker_state& worker) {
  return std::string("the peer's error mode must be ") +
         (worker.context->options.shared_fate ? "UCP_ERR_HANDLING_MODE_NONE, for shared fate"
                                              : "UCP_ERR_HANDLING_MODE_PEER") +
         ", and its UCX_UNIFIED_MODE like ours";
}

/// A coucx listener greets us in the same step in which UCX connects it.
task<> expect_greeting(connection& link, duration patience) {
  while (link.transfers.unsent_control > 0)
    co_await link.changed.wait("connect");  // Our own waits for that too.
  co_await sleep_for(patience);
  raise(errc::incompatible, "connect",
        link.label() + ", which ignores coucx's greeting (pass peer_kind::plain for a program on UCP alone)");
}

ref<connection> make_link(worker_state& worker, bool coucx_peer, const socket_address& peer) {
  if (worker.state().failed()) raise(worker.state(), "connecting through a worker that has stopped");
  auto state = make_ref<connection>(worker, coucx_peer, peer.to_string());
  state->claim();
  return state;
}

endpoint open_endpoint(ref<connection> state, ucp_ep_params_t& params) {
  try {
    state->open(params);
  } catch (const error& failure) {
    if ((params.field_mask & UCP_EP_PARAM_FIELD_CONN_REQUEST) == 0) throw;
    if (failure.code() != std::errc::not_supported && failure.code() != std::errc::invalid_argument) throw;
    raise(errc::incompatible, "accepting a client",
          state->label() + " (" + what_must_match(state->parent()) + ')');
  }
  state->greet();
  return endpoint(std::move(state));
}

task<endpoint> accept_next(ref<listener_state> listener) {
  auto request = co_await listener_state::next(std::move(listener));
  co_return request.accept();
}

task<endpoint> connect_natively(ref<worker_state> worker, std::string host, std::uint16_t port,
                                peer_kind kind, duration limit) {
  if (worker->one_peer())
    raise(errc::invalid_argument, "connecting to a listener from a worker for one peer");
  const auto addresses = co_await resolve(host, port);
  const socket_address& address = addresses.at(0);
  const descriptor_reservation for_ucx(2, "connecting");
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
  params.sockaddr = {address.native_handle(), address.size()};
  params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
  if (kind == peer_kind::coucx) params.flags |= UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID;
  endpoint peer = open_endpoint(make_link(*worker, kind == peer_kind::coucx, address), params);
  try {
    co_await when_any(peer.state().until_connected(), expect_greeting(peer.state(), limit.get() / 2));
  } catch (const error& failure) {
    if (failure.code() != errc::peer_lost && failure.code() != errc::refused) throw;
    raise(errc::refused, "connect",
          address.to_string() + " (if it is listening and did not reject us: " + what_must_match(*worker) +
              ')');
  }
  co_return std::move(peer);
}

}  // namespace
}  // namespace detail

connection_request::connection_request(detail::listener_state& listener, ucp_conn_request_h native)
    : listener_(&listener), native_(native) {
  ucp_conn_request_attr_t attributes{};
  attributes.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR;
  if (ucp_conn_request_query(native, &attributes) == UCS_OK) {
    client_ = socket_address(*reinterpret_cast<const sockaddr*>(&attributes.client_address));
  }
  attributes.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID;
  from_coucx_ = ucp_conn_request_query(native, &attributes) == UCS_OK &&
                attributes.client_id == detail::coucx_client_id;
}

connection_request::connection_request(connection_request&& other) noexcept
    : listener_(std::move(other.listener_)),
      native_(std::exchange(other.native_, nullptr)),
      client_(other.client_),
      from_coucx_(other.from_coucx_) {}

endpoint connection_request::accept() {
  if (native_ == nullptr) detail::raise(errc::invalid_handle, "connection_request::accept");
  const detail::descriptor_reservation for_ucx(1, "accepting a client");
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
  auto link = detail::make_link(*listener_->worker, from_coucx_, client_);
  params.conn_request = std::exchange(native_, nullptr);  // From here on, UCX answers it.
  return detail::open_endpoint(std::move(link), params);
}

void connection_request::reject() noexcept {
  if (native_ != nullptr) listener_->reject(std::exchange(native_, nullptr));
}

listener::listener(worker& local, const std::string& host, std::uint16_t port)
    : state_(detail::make_ref<detail::listener_state>(local.state(), detail::resolve_now(host, port).at(0))) {
}

listener::listener(listener&&) noexcept = default;
listener& listener::operator=(listener&&) noexcept = default;
listener::~listener() = default;

task<connection_request> listener::next_request() {
  return detail::listener_state::next(detail::ref(state_.get()));
}

task<endpoint> listener::accept() { return detail::accept_next(detail::ref(state_.get())); }

std::uint16_t listener::port() const {
  if (!state_) detail::raise(errc::invalid_handle, "listener");
  return detail::address_of(state_->native.get()).port();
}

ucp_listener_h listener::native_handle() const noexcept { return state_ ? state_->native.get() : nullptr; }

task<endpoint> connect_to_listener(worker& local, std::string host, std::uint16_t port, peer_kind peer,
                                   duration limit) {
  auto connecting =
      with_timeout(limit, detail::connect_natively(detail::ref(&local.state()), host, port, peer, limit));
  try {
    co_return co_await connecting;
  } catch (const error& failure) {
    if (failure.code() != errc::timed_out) throw;
    detail::raise(errc::timed_out, "connect to " + detail::printable(host) + " port " + std::to_string(port));
  }
}

}  // namespace coucx
