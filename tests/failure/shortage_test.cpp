// Runs one exchange again and again, and lets a later allocation or descriptor fail each time. It replaces
// operator new, so it is a program of its own.

#include <fcntl.h>
#include <sys/resource.h>

#include <cstdlib>

#include "exchange.hpp"
#include "harness.hpp"

namespace {

// Only the test's own thread runs short.
thread_local std::int64_t allocations_left = -1;  // Negative for no limit.
thread_local bool shortage_lasts = false;
thread_local bool has_failed = false;

void* allocate(std::size_t size, std::size_t alignment) {
  if (allocations_left == 0) {
    has_failed = true;
    if (!shortage_lasts) allocations_left = -1;
    throw std::bad_alloc();
  }
  if (allocations_left > 0) --allocations_left;
  void* made = nullptr;
  if (::posix_memalign(&made, alignment, size) != 0) throw std::bad_alloc();
  return made;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void* operator new(std::size_t size) { return allocate(size, alignof(std::max_align_t)); }
void* operator new(std::size_t size, std::align_val_t alignment) {
  return allocate(size, std::max(static_cast<std::size_t>(alignment), sizeof(void*)));
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept try {
  return ::operator new(size);
} catch (const std::bad_alloc&) {
  return nullptr;
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*size*/) noexcept { std::free(block); }
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  std::free(block);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace coucx::testing {
namespace {

constexpr std::array<std::size_t, 2> sizes{10, 70 * kib};

struct shortages : ::testing::TestWithParam<std::tuple<std::string, way>> {
  task<> serve_one(endpoint peer, tag_t tag) try {
    co_await exchange_everything(server, std::move(peer), true, sizes, tag);
  } catch (const std::bad_alloc&) {     // NOLINT(bugprone-empty-catch): the client notices
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
  }

  /// The client of an earlier round may have been accepted, and then given up.
  task<> serve(tag_t tag) {
    task_group sessions;
    for (;;) sessions.spawn(serve_one(co_await server.accept(), tag));
  }

  task<> ask(tag_t tag) {
    co_await exchange_everything(client, co_await client.dial(port), false, sizes, tag);
  }

  /// False if it fails, which it may only do because something has run short.
  bool try_exchange(const std::function<void()>& end_shortage) {
    const tag_t tag = ++last_tag;
    try {
      loop.run(with_timeout(20s, when_any(serve(tag), ask(tag))));
      end_shortage();
      return true;
    } catch (const std::bad_alloc&) {
      end_shortage();
    } catch (const std::system_error& failure) {
      end_shortage();
      EXPECT_NE(failure.code(), errc::timed_out) << failure.what();
    }
    return false;
  }

  void expect_recovery() {
    loop.run(sleep_for(20ms));
    EXPECT_TRUE(try_exchange([] {}));
    loop.run(sleep_for(20ms));
  }

  event_loop loop;
  site server{loop, config_for(std::get<0>(GetParam())), std::get<1>(GetParam())};
  site client{loop, config_for(std::get<0>(GetParam())), std::get<1>(GetParam())};
  std::uint16_t port = server.listen();
  tag_t last_tag = 0;
};

INSTANTIATE_TEST_SUITE_P(, shortages,
                         ::testing::Values(std::tuple("shm", way::chosen), std::tuple("tcp", way::chosen),
                                           std::tuple("tcp", way::shared_worker),
                                           std::tuple("tcp", way::listener)),
                         [](const auto& each) {
                           return std::get<0>(each.param) +
                                  std::to_string(static_cast<int>(std::get<1>(each.param)));
                         });

TEST_P(shortages, of_memory_at_any_allocation_end_nothing_but_the_connection) {
  expect_recovery();
  const std::size_t descriptors = open_descriptors();
  std::int64_t tried = 0;
  for (has_failed = true; has_failed && !HasFailure(); ++tried) {
    for (const bool lasts : {false, true}) {
      if (sanitized && lasts == (tried % 2 == 0)) continue;  // It has twice as many allocations, and is slow.
      SCOPED_TRACE("allocation " + std::to_string(tried) + (lasts ? " and all later ones" : ""));
      detail::recycler::free_all();
      has_failed = false;
      shortage_lasts = lasts;
      allocations_left = tried;
      const bool succeeded = try_exchange([] { allocations_left = -1; });
      EXPECT_TRUE(succeeded || has_failed);
    }
  }
  std::cout << tried << " allocations\n";
  EXPECT_GT(tried, 100);
  expect_recovery();
  EXPECT_LE(open_descriptors(), descriptors) << describe_descriptors();
}

TEST_P(shortages, of_descriptors_at_any_point_end_nothing_but_the_connection) {
  expect_recovery();
  rlimit usual{};
  ::getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit low{open_descriptors() + 300, usual.rlim_max};
  ::setrlimit(RLIMIT_NOFILE, &low);
  std::size_t left = 0;
  for (bool succeeded = false; !succeeded && !HasFailure() && left < 200; ++left) {
    SCOPED_TRACE(std::to_string(left) + " descriptors");
    std::vector<int> taken;
    for (int fd = 0; (fd = ::open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0;) taken.push_back(fd);
    for (std::size_t i = 0; i < left; ++i, taken.pop_back()) ::close(taken.back());
    const auto give_back = [&] { std::ranges::for_each(std::exchange(taken, {}), ::close); };
    // A client that cannot even be accepted waits in the kernel's queue until the shortage is over.
    task_group relief;
    relief.spawn(sleep_for(left < 3 ? 100ms : 1h), [&](std::monostate) { give_back(); });
    succeeded = try_exchange(give_back) && left >= 3;
    expect_recovery();
  }
  ::setrlimit(RLIMIT_NOFILE, &usual);
  EXPECT_GT(left, 2U);
  EXPECT_LT(left, 200U);
}

}  // namespace
}  // namespace coucx::testing
