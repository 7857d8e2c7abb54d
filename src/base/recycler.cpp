#include "coucx/base/recycler.hpp"

#include <new>

// Present exactly when the program runs under AddressSanitizer, whichever way this file was compiled.
extern "C" [[gnu::weak]] void
__asan_init();  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)

namespace coucx::detail {
namespace {

void free_all() noexcept {
  for (void*& head : this_recycler.heads) {
    while (head != nullptr) ::operator delete(std::exchange(head, *static_cast<void**>(head)));
  }
}

constinit thread_local bool thread_ended = false;

struct thread_cleanup {
  ~thread_cleanup() {
    free_all();
    this_recycler.room = 0;
    thread_ended = true;
  }
};

}  // namespace

void* recycler::allocate_fresh(std::size_t size) {
  return ::operator new(size > max_block ? size : std::size_t{1} << class_of(size));
}

void recycler::make_room_or_free(void* block, std::size_t size) noexcept {
  if (size > max_block || thread_ended || __asan_init != nullptr) {
    ::operator delete(block);
    return;
  }
  thread_local const thread_cleanup cleanup;
  // Starting afresh stops sizes that are no longer used from crowding out those that are.
  free_all();
  const unsigned index = class_of(size);
  this_recycler.room = capacity - (std::size_t{1} << index);
  *static_cast<void**>(block) = nullptr;
  this_recycler.heads[index] = block;
}

}  // namespace coucx::detail
