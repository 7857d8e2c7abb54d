#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <variant>

#include "coucx/base/buffer.hpp"

namespace coucx::detail {

template <std::size_t Size>
using padding = std::array<std::uint8_t, Size>;

/// A frame that has nothing but its kind.
template <std::uint8_t Kind>
struct bare_frame {
  std::uint8_t kind = Kind;
};

/// Makes one visitor of several lambdas.
template <class... Cases>
struct overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
overloaded(Cases...) -> overloaded<Cases...>;

/// Reads whichever of the `Frames`, a variant, the first byte names. Gives nothing if the length is not its
/// own.
template <class Frames, std::size_t Index = 0>
[[nodiscard]] std::optional<Frames> read_frame(const_buffer header) noexcept {
  if constexpr (Index == std::variant_size_v<Frames>) {
    return std::nullopt;
  } else {
    using frame = std::variant_alternative_t<Index, Frames>;
    static_assert(frame().kind == Index && std::has_unique_object_representations_v<frame>);
    if (header.size() != sizeof(frame) || *header.data() != std::byte{Index})
      return read_frame<Frames, Index + 1>(header);
    return value_from<frame>(header);
  }
}

template <class... Frames>
[[nodiscard]] const_buffer header_of(const std::variant<Frames...>& frame) noexcept {
  return std::visit([](const auto& each) { return bytes_of(each); }, frame);
}

}  // namespace coucx::detail
