// Preloaded beside the verbs counter, it counts the bytes that go through memcpy, and prints them at the
// exit.

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstring>

namespace {

constinit std::atomic<std::uint64_t> copied = 0;

[[gnu::destructor]] void report() { std::fprintf(stderr, "copied %lu\n", copied.load()); }

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" void* memcpy(void* to, const void* from, std::size_t size) noexcept {
  copied.fetch_add(size, std::memory_order_relaxed);
  return std::memmove(to, from, size);
}
