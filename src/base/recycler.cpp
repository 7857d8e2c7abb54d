#include "coucx/base/detail/recycler.hpp"

#include <sys/mman.h>

#include <algorithm>

#include <memory>
#include <new>

// Present exactly when the program runs under AddressSanitizer, whichever way this file was compiled.
extern "C" [[gnu::weak]] void
__asan_init();  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)

namespace coucx::detail {
namespace {

/// UCX reads a large message in two requests unless its place is aligned like this.
constexpr std::align_val_t large_alignment{512};
constexpr unsigned first_large_class = 16;

void* new_block(std::size_t size, std::size_t index) {
  if (index >= first_large_class) return ::operator new(size, large_alignment);
  return ::operator new(size);
}

void free_block(void* block, std::size_t index) noexcept {
  if (index >= first_large_class) {
    ::operator delete(block, large_alignment);
  } else {
    ::operator delete(block);
  }
}

constinit thread_local bool thread_ended = false;

struct thread_cleanup {
  ~thread_cleanup() {
    recycler::free_all();
    thread_ended = true;
  }
};

}  // namespace

void recycler::free_all() noexcept {
  for (std::size_t index = 0; index < this_recycler.heads.size(); ++index) {
    for (void*& head = this_recycler.heads.at(index); head != nullptr;)
      free_block(std::exchange(head, *static_cast<void**>(head)), index);
  }
  this_recycler.room = 0;
}

void* recycler::allocate_fresh(std::size_t size) {
  const unsigned index = class_of(size);
  if (index <= max_class) size = (std::size_t{1} << index) + (std::size_t{1} << index >> 9);
  void* block = new_block(size, index);
  // Few such blocks fit the cache, and touching a new one page by page takes longer than the transfer.
  if (size >= (std::size_t{32} << 20)) {
    constexpr std::size_t huge_page = std::size_t{2} << 20;
    void* start = block;
    if (std::align(huge_page, huge_page, start, size) != nullptr)
      ::madvise(start, size / huge_page * huge_page, MADV_HUGEPAGE);
  }
  return block;
}

void recycler::make_room_or_free(void* block, std::size_t size) noexcept {
  const unsigned index = class_of(size);
  if (index > max_class || thread_ended || __asan_init != nullptr) {
    free_block(block, index);
    return;
  }
  thread_local const thread_cleanup cleanup;
  auto& [heads, room] = this_recycler;
  if (std::ranges::count(heads, nullptr) == std::ssize(heads)) room = capacity;
  // Sizes that are no longer used must not crowd out those that are. Freeing a little at a time holds nobody
  // up.
  const std::size_t needed = std::size_t{1} << index;
  int freed = 0;
  for (std::size_t other = max_class + 1; other-- > 0;) {
    for (void*& head = heads.at(other); other != index && head != nullptr && room < needed && freed < 16;
         ++freed) {
      free_block(std::exchange(head, *static_cast<void**>(head)), other);
      room += std::size_t{1} << other;
    }
  }
  room < needed ? free_block(block, index) : deallocate(block, size);
}

}  // namespace coucx::detail
