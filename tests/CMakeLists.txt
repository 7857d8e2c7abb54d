enable_language(C)
find_package(GTest REQUIRED)
include(GoogleTest)
include_directories("${PROJECT_SOURCE_DIR}/src")

add_library(test_process STATIC support/process.cpp)
target_include_directories(test_process PUBLIC support)
target_link_libraries(test_process PUBLIC coucx::coucx)

add_library(test_harness STATIC support/harness.cpp support/site.cpp support/exchange.cpp)
target_link_libraries(test_harness PUBLIC test_process GTest::gtest)
# The tests check behaviour, not speed, and compile several times faster like this.
target_compile_options(test_harness PUBLIC -O0 -Wno-dangling-else)
if(COUCX_SANITIZE)  # These two checks take a third of the build. The library and the programs keep them.
  target_compile_options(test_harness PUBLIC -fno-sanitize=null,alignment)
endif()
target_precompile_headers(test_harness PRIVATE <gtest/gtest.h> <coucx/coucx.hpp> <format> <fstream> <random> <ranges> <thread>)

function(coucx_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_harness)
  target_precompile_headers(${name} REUSE_FROM test_harness)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)
endfunction()

coucx_test(unit_tests
  coro/task_test.cpp io/event_loop_test.cpp
  core/messaging_test.cpp core/rma_test.cpp core/list_test.cpp core/handles_test.cpp core/hardware_test.cpp
  net/connect_test.cpp net/handshake_test.cpp msg/channel_test.cpp msg/lend_test.cpp msg/rpc_test.cpp
  failure/dead_peer_test.cpp failure/process_test.cpp failure/model_test.cpp)
coucx_test(await_tests await/ways_test.cpp await/operations.cpp)
target_link_libraries(await_tests PRIVATE PkgConfig::LIBUV)
if(NOT COUCX_SANITIZE)  # Most of an operation is in headers, so it must also be tested as users compile it.
  set_source_files_properties(await/ways_test.cpp await/operations.cpp PROPERTIES COMPILE_OPTIONS -O2
                              SKIP_PRECOMPILE_HEADERS ON)
endif()
coucx_test(thread_tests io/threads_test.cpp)
coucx_test(shortage_tests failure/shortage_test.cpp)

coucx_test(scale_tests failure/scale_test.cpp)

add_library(verbs_counter SHARED support/verbs_counter.cpp)
target_link_libraries(verbs_counter PRIVATE ${CMAKE_DL_LIBS})
add_executable(rdma_tests rdma/memory_test.cpp rdma/failure_test.cpp)  # See scripts/test-rdma.
target_link_libraries(rdma_tests PRIVATE test_harness verbs_counter)
target_precompile_headers(rdma_tests REUSE_FROM test_harness)

add_executable(plain_peer interop/plain_peer.c)
target_link_libraries(plain_peer PRIVATE coucx::ucx)
coucx_test(interop_tests interop/plain_peer_test.cpp interop/runtimes_test.cpp)
target_link_libraries(interop_tests PRIVATE PkgConfig::LIBUV)
target_compile_definitions(interop_tests PRIVATE COUCX_PLAIN_PEER="$<TARGET_FILE:plain_peer>")
add_dependencies(interop_tests plain_peer)

if(NOT COUCX_SANITIZE)  # A sanitizer has its own malloc, and turns the recycler off.
  coucx_test(allocation_tests core/allocation_test.cpp)
  coucx_test(settings_tests failure/settings_test.cpp)  # And hundreds of processes would take it minutes.
  add_executable(ucx_malloc_failure ucx_faults/malloc_failure.c)
  target_link_libraries(ucx_malloc_failure PRIVATE coucx::ucx)
  find_package(CUDAToolkit QUIET)
  if(CUDAToolkit_FOUND)
    coucx_test(cuda_tests core/cuda_test.cpp)
    target_link_libraries(cuda_tests PRIVATE CUDA::cudart_static)
  endif()
endif()

find_package(CLI11 CONFIG REQUIRED)
coucx_example(chaos chaos/main.cpp chaos/survivor.cpp chaos/traffic.cpp chaos/victim.cpp)
target_link_libraries(chaos PRIVATE test_process CLI11::CLI11)
add_test(NAME chaos COMMAND chaos --kills 150)
add_test(NAME chaos.shared_worker COMMAND chaos --kills 100 --shared=1)
set_tests_properties(chaos chaos.shared_worker PROPERTIES RUN_SERIAL TRUE TIMEOUT 300)  # It counts the files in /dev/shm.

if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND NOT COUCX_SANITIZE)
  add_subdirectory(fuzz)
endif()

function(coucx_script_tests name)
  foreach(group ${ARGN})
    add_test(NAME ${name}.${group} COMMAND python3 "${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py" "${PROJECT_BINARY_DIR}" ${group})
    set_tests_properties(${name}.${group} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
  endforeach()
endfunction()

coucx_script_tests(programs Examples Perftest Launcher)
coucx_script_tests(hosts Networks Crowds Outages Users)
set_tests_properties(hosts.Crowds PROPERTIES RUN_SERIAL TRUE)
