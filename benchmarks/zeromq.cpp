// perftest's messaging tests on ZeroMQ over loopback TCP. Its I/O thread shares its process's core.

#include <zmq.h>

#include "harness.hpp"

int main(int argc, char** argv) {
  using harness::require;
  const auto chosen = harness::parse(argc, argv);
  const harness::side pair(chosen);
  void* context = zmq_ctx_new();
  void* socket = zmq_socket(context, ZMQ_PAIR);
  std::array<char, 128> address{};
  std::size_t length = address.size();
  if (!pair.client()) {
    require(zmq_bind(socket, "tcp://127.0.0.1:*") == 0, "zmq_bind");
    zmq_getsockopt(socket, ZMQ_LAST_ENDPOINT, address.data(), &length);
  }
  const auto theirs = pair.exchange(std::as_bytes(std::span(address)));
  if (pair.client())
    require(zmq_connect(socket, reinterpret_cast<const char*>(theirs.data())) == 0, "zmq_connect");

  harness::buffer bytes(chosen.size);
  zmq_msg_t received;
  zmq_msg_init(&received);
  const auto send = [&] {
    // Large messages are lent, not copied, as ZeroMQ's guide advises.
    if (chosen.size < 4096) return require(zmq_send(socket, bytes.data(), chosen.size, 0) >= 0, "zmq_send");
    require(zmq_send_const(socket, bytes.data(), chosen.size, 0) >= 0, "zmq_send_const");
  };
  const auto recv = [&] { require(zmq_msg_recv(&received, socket, 0) >= 0, "zmq_msg_recv"); };

  // One way for a bandwidth test; otherwise an echo with `outstanding` requests unanswered.
  const bool one_way = chosen.bandwidth() && chosen.family() != "rpc";
  const auto run = [&](std::uint64_t count) {
    for (std::uint64_t sent = 0, done = 0; done < count; ++done) {
      for (; pair.client() && sent < count && sent < done + chosen.outstanding; ++sent) send();
      if (!pair.client() || !one_way) recv();
      if (!pair.client() && !one_way) send();
    }
    if (one_way) pair.client() ? recv() : require(zmq_send(socket, nullptr, 0, 0) == 0, "zmq_send");
  };
  harness::measure(chosen, pair.client(), [&](std::uint64_t count) { return pair.agree(count); }, run);
}
