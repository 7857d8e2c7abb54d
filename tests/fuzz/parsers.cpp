// libFuzzer targets for everything that parses a peer's bytes. Each is built from this file, with
// COUCX_FUZZ_TARGET naming its function. None opens a connection.

#include <coucx/core/local_memory.hpp>
#include <coucx/msg/detail/frame.hpp>
#include <cstdlib>
#include "core/rma/server.hpp"
#include "coucx/core/detail/wire/sealed.hpp"
#include "net/handshake.hpp"

namespace fuzz {

using namespace coucx;
using namespace coucx::detail;

void require(bool holds) {
  if (!holds) std::abort();
}

/// Tries the input as it is, and then inside a valid seal, which a fuzzer could not forge.
template <class Value>
void sealed_value(magic kind, const_buffer input) {
  wire_writer writer(kind);
  for (std::size_t i = 0; i < input.size(); ++i) writer.put(input.data()[i]);
  const auto sealed = writer.seal();
  for (const const_buffer& bytes : {input, const_buffer(sealed)}) {
    try {
      const auto again = Value::parse(bytes).serialise();
      require(again.size() == bytes.size() && Value::parse(again).serialise() == again);
    } catch (const error& failure) {
      require(failure.code() == errc::malformed || failure.code() == errc::incompatible);
    }
  }
}

void handshake(const_buffer input) { sealed_value<handshake_message>(magic::handshake, input); }
void worker_address(const_buffer input) { sealed_value<address>(magic::address, input); }
void descriptor(const_buffer input) { sealed_value<memory_descriptor>(magic::memory, input); }

/// The first byte is the header's length.
std::pair<const_buffer, const_buffer> header_and_payload(const_buffer input) {
  if (input.size() == 0) return {};
  const std::size_t length = std::min(static_cast<std::size_t>(*input.data()), input.size() - 1);
  return {input.slice(1, length), input.slice(1 + length, input.size() - 1 - length)};
}

/// Performs what the message is allowed to on a real region, where AddressSanitizer sees any overrun.
void control_message(const_buffer input) {
  const auto [header, payload] = header_and_payload(input);
  const auto frame = parse_control(header, payload.size());
  if (!frame) return;
  require(as_text(header_of(*frame)) == as_text(header));
  std::vector<std::byte> memory(200);
  const extent region{reinterpret_cast<std::uintptr_t>(memory.data()), memory.size(), access::read_write};
  const auto touch = [&](access_request::type kind, std::uint64_t offset, std::size_t size) {
    mutable_buffer bytes;
    const access_request what{.kind = kind, .offset = offset, .size = size};
    if (locate(what, &region, bytes).failed()) return;
    require(bytes.size() == size);
    require(kind != access_request::type::atomic ||
            reinterpret_cast<std::uintptr_t>(bytes.data()) % size == 0);
    std::memset(bytes.data(), 1, bytes.size());
  };
  if (const auto* put = std::get_if<put_frame>(&*frame))
    touch(access_request::type::put, put->offset, payload.size());
  if (const auto* get = std::get_if<get_frame>(&*frame))
    touch(access_request::type::get, get->offset, get->size);
  if (const auto* atomic = std::get_if<atomic_frame>(&*frame))
    touch(access_request::type::atomic, atomic->offset, atomic->width);
}

void batch(const_buffer input) {
  const auto [header, payload] = header_and_payload(input);
  const auto parsed = parse_channel_frame(header, payload.size());
  if (const auto* loan = parsed ? std::get_if<loan_frame>(&*parsed) : nullptr)
    require(loan->size <= loan->segment.size && loan->offset <= loan->segment.size - loan->size);
  if (!is_batch_size(payload.size())) return;
  batch_reader reader(payload);
  std::size_t covered = sizeof(batch_sequence);
  const std::byte* data = nullptr;
  for (std::size_t size = 0; reader.next(data, size); covered += size) {
    covered += sizeof(batch_length);
    require(data == payload.data() + covered && covered + size <= payload.size());
  }
  require(reader.at_end() == (covered == payload.size()));
}

}  // namespace fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  fuzz::COUCX_FUZZ_TARGET({data, size});
  return 0;
}
