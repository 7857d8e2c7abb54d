enable_language(C)
find_package(GTest REQUIRED)
include(GoogleTest)

add_library(test_process STATIC support/process.cpp)
target_include_directories(test_process PUBLIC support)
target_link_libraries(test_process PUBLIC coucx::coucx)

add_library(test_harness STATIC support/harness.cpp)
target_link_libraries(test_harness PUBLIC test_process GTest::gtest)
# The tests check behaviour, not speed, and compile several times faster like this.
target_compile_options(test_harness PUBLIC -O0 -Wno-dangling-else)

function(coucx_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_harness)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)
endfunction()

coucx_test(unit_tests
  coro/task_test.cpp io/event_loop_test.cpp
  core/messaging_test.cpp core/rma_test.cpp core/handles_test.cpp
  net/connect_test.cpp msg/channel_test.cpp msg/rpc_test.cpp
  failure/dead_peer_test.cpp failure/process_test.cpp)
coucx_test(thread_tests io/threads_test.cpp)
