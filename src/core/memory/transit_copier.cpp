#include "coucx/core/detail/memory/transit_copier.hpp"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace coucx::detail {

#ifdef __SSE2__

// NOLINTBEGIN(portability-simd-intrinsics)
transit_copier::~transit_copier() {
  if (past_cache_) _mm_sfence();
}

status transit_copier::copy(const mutable_buffer& to, const const_buffer& from) noexcept {
  constexpr std::size_t line = 64;
  if (!past_cache_ || from.size() < 8 * line || !cpu_may_touch(from)) return context_.copy(to, from);
  std::size_t done = -reinterpret_cast<std::uintptr_t>(to.data()) % line;
  copy_host(to.data(), from.data(), done);
  for (const std::size_t end = from.size() - ((from.size() - done) % line); done < end;
       done += sizeof(__m128i))
    _mm_stream_si128(reinterpret_cast<__m128i*>(to.data() + done),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from.data() + done)));
  copy_host(to.data() + done, from.data() + done, from.size() - done);
  return {};
}
// NOLINTEND(portability-simd-intrinsics)

#else

transit_copier::~transit_copier() = default;

status transit_copier::copy(const mutable_buffer& to, const const_buffer& from) noexcept {
  return context_.copy(to, from);
}

#endif

}  // namespace coucx::detail
