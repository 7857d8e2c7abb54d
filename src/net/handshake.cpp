#include "net/handshake.hpp"

namespace coucx::detail {
namespace {

std::vector<std::byte> message_of(handshake_message::type kind, std::uint64_t number, const_buffer body) {
  return handshake_message{kind, number, {body.data(), body.data() + body.size()}}.serialise();
}

}  // namespace

std::vector<std::byte> handshake_message::serialise() const {
  return wire_writer(magic::handshake).put(kind).put(number).put_bytes(body).seal();
}

handshake_message handshake_message::parse(const_buffer bytes) {
  wire_reader reader(magic::handshake, bytes);
  handshake_message parsed{reader.get<type>(), reader.get<std::uint64_t>(), reader.get_bytes()};
  reader.finish(parsed.kind <= type::refusal);
  return parsed;
}

task<> send_handshake(tcp_socket& socket, handshake_message::type kind, std::uint64_t number,
                      const_buffer body) {
  const auto bytes = message_of(kind, number, body);
  co_await socket.write(bytes);
}

void send_refusal(const tcp_socket& socket, const std::exception& reason) {
  const auto* ours = dynamic_cast<const error*>(&reason);
  const bool coded = ours != nullptr && ours->code().category() == coucx_category();
  const int why = coded ? ours->code().value() : static_cast<int>(errc::refused);
  socket.send_last(message_of(handshake_message::type::refusal, static_cast<std::uint64_t>(why),
                              std::string_view(reason.what())));
}

task<handshake_message> expect_handshake(tcp_socket& socket, handshake_message::type kind) {
  seal_prefix prefix{};
  co_await socket.read(bytes_of(prefix));
  std::vector<std::byte> bytes(prefix.check(magic::handshake));
  std::memcpy(bytes.data(), &prefix, sizeof(prefix));
  co_await socket.read(std::span(bytes).subspan(sizeof(prefix)));
  auto message = handshake_message::parse(bytes);
  if (message.kind == handshake_message::type::refusal) {
    errc why = errc::refused;
    for (const errc known : {errc::incompatible, errc::no_resources}) {
      if (message.number == static_cast<std::uint64_t>(known)) why = known;
    }
    raise(why, "handshake",
          socket.address().to_string() + ", which says \"" + printable(as_text(message.body).substr(0, 400)) +
              '"');
  }
  if (message.kind != kind) raise(errc::malformed, "handshake", socket.address().to_string());
  co_return message;
}

task<> until_transport_connected(connection& endpoint) {
  const status flushed = co_await endpoint.flush_native();
  if (flushed.failed()) raise(flushed, "handshake", endpoint.label());
}

task<> finish_handshake(connection& endpoint, tcp_socket& socket) {
  endpoint.attach_socket(socket.release(), socket.address().to_string());
  return endpoint.until_connected();
}

}  // namespace coucx::detail
