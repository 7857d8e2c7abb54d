#include "net/handshake_messages.hpp"

#include <algorithm>

#include "coucx/core/detail/wire/sealed.hpp"

namespace coucx::detail {
namespace {

// Each message is written and read side by side. A reader tells whether the values are valid.

void write(wire_writer& out, const introduction& side) { out.put(side.host).put(side.socket); }
void read(wire_reader& in, introduction& side) { side = {in.get<host_proof>(), in.get<ip_endpoint>()}; }

void write(wire_writer& out, const request_message& request) {
  out.put(request.routes).put(request.can_be_wide).put(request.last_offer_was_deaf);
  write(out, request.client);
}
bool read(wire_reader& in, request_message& request) {
  request.routes = in.get<route_set>();
  const auto flags = in.get<std::array<std::uint8_t, 2>>();
  request.can_be_wide = flags[0] != 0;
  request.last_offer_was_deaf = flags[1] != 0;
  read(in, request.client);
  return true;
}

void write(wire_writer& out, const offer_message& offer) {
  write(out.put(offer.way), offer.server);
  out.put_bytes(offer.worker.serialise());
}
bool read(wire_reader& in, offer_message& offer) {
  offer.way = in.get<route>();
  read(in, offer.server);
  offer.worker = address::parse(in.get_bytes());
  return std::ranges::count(all_routes, offer.way) == 1;
}

void write(wire_writer& out, const proposal_message& proposal) {
  out.put(proposal.ordinal).put_bytes(proposal.withdrawn).put_bytes(proposal.worker.serialise());
}
bool read(wire_reader& in, proposal_message& proposal) {
  proposal = {in.get<std::uint64_t>(), in.get_all<std::uint64_t>(), address::parse(in.get_bytes())};
  return std::ranges::is_sorted(proposal.withdrawn);
}

void write(wire_writer& out, const verdict_message& verdict) {
  out.put(verdict.verdict).put_bytes(verdict.rails);
}
bool read(wire_reader& in, verdict_message& verdict) {
  constexpr std::size_t max_rails = 64;  // UCX has no more lanes.
  verdict = {in.get<verdict_message::type>(), in.get_all<ip_endpoint>()};
  return verdict.verdict <= verdict_message::type::route_has_failed && verdict.rails.size() <= max_rails;
}

void write(wire_writer& out, const refusal_message& refusal) {
  out.put(refusal.code).put_bytes(refusal.text);
}
bool read(wire_reader& in, refusal_message& refusal) {
  refusal.code = in.get<std::uint32_t>();
  refusal.text = as_text(in.get_bytes());
  return true;
}

/// Makes `body` hold the alternative with that index, if there is one.
template <class... Messages>
bool choose(std::variant<Messages...>& body, std::size_t index) {
  std::size_t next = 0;
  return ((next++ == index && (body = Messages(), true)) || ...);
}

}  // namespace

std::vector<std::byte> handshake_message::serialise() const {
  wire_writer out(magic::handshake);
  out.put(static_cast<std::uint8_t>(body.index()));
  std::visit([&](const auto& message) { write(out, message); }, body);
  return out.seal();
}

handshake_message handshake_message::parse(const_buffer bytes) {
  wire_reader in(magic::handshake, bytes);
  handshake_message parsed;
  in.finish(choose(parsed.body, in.get<std::uint8_t>()) &&
            std::visit([&](auto& message) { return read(in, message); }, parsed.body));
  return parsed;
}

task<handshake_message> receive_handshake(tcp_socket& socket) {
  seal_prefix prefix;
  co_await socket.read(bytes_of(prefix));
  std::vector<std::byte> bytes(prefix.check(magic::handshake));
  std::memcpy(bytes.data(), &prefix, sizeof(prefix));
  co_await socket.read(std::span(bytes).subspan(sizeof(prefix)));
  auto message = handshake_message::parse(bytes);
  if (const auto* refusal = std::get_if<refusal_message>(&message.body)) {
    errc why = errc::refused;
    for (const errc known : {errc::incompatible, errc::no_resources}) {
      if (refusal->code == static_cast<std::uint32_t>(known)) why = known;
    }
    raise(why, "handshake",
          socket.address().to_string() + ", which says \"" + printable(refusal->text.substr(0, 400)) + '"');
  }
  co_return message;
}

void send_refusal(const tcp_socket& socket, const std::exception& reason) noexcept try {
  const auto* ours = dynamic_cast<const error*>(&reason);
  const bool coded = ours != nullptr && ours->code().category() == coucx_category();
  const errc uncoded =
      dynamic_cast<const std::bad_alloc*>(&reason) != nullptr ? errc::no_resources : errc::refused;
  const int why = coded ? ours->code().value() : static_cast<int>(uncoded);
  socket.send_last(
      handshake_message{refusal_message{static_cast<std::uint32_t>(why), reason.what()}}.serialise());
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the peer sees us hang up
}

}  // namespace coucx::detail
