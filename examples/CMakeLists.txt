find_package(CLI11 CONFIG QUIET)
find_package(nlohmann_json CONFIG QUIET)
if(NOT CLI11_FOUND OR NOT nlohmann_json_FOUND)
  message(FATAL_ERROR "The examples need CLI11 and nlohmann/json (Debian: libcli11-dev and nlohmann-json3-dev). "
                      "To build only the library, pass -DCOUCX_BUILD_EXAMPLES=OFF.")
endif()

# Parsing headers takes most of a small program's build, so all share the precompiled one of this library.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(shared_headers OBJECT "${CMAKE_CURRENT_BINARY_DIR}/empty.cpp")
target_link_libraries(shared_headers PRIVATE coucx::coucx)
target_precompile_headers(shared_headers PRIVATE <coucx/coucx.hpp>)
set_target_properties(shared_headers PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

function(coucx_example name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE coucx::coucx)
  target_precompile_headers(${name} REUSE_FROM shared_headers)
endfunction()

coucx_example(helloworld helloworld.cpp)
target_link_libraries(helloworld PRIVATE CLI11::CLI11)

coucx_example(perftest perftest/main.cpp perftest/session.cpp perftest/bench.cpp perftest/meter.cpp)
target_link_libraries(perftest PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND AND NOT COUCX_SANITIZE)
  target_sources(perftest PRIVATE perftest/gpu.cpp)
  target_link_libraries(perftest PRIVATE CUDA::cudart_static)
else()
  target_sources(perftest PRIVATE perftest/no_gpu.cpp)
endif()

coucx_example(kvstore kvstore.cpp)
target_link_libraries(kvstore PRIVATE CLI11::CLI11)

coucx_example(kv_transfer kv_transfer.cpp)
target_link_libraries(kv_transfer PRIVATE CLI11::CLI11)

# The programs that the documentation quotes. The tests build and run them.
if(COUCX_BUILD_TESTS)
  pkg_check_modules(LIBUV REQUIRED IMPORTED_TARGET GLOBAL libuv)
  coucx_example(example_echo echo.cpp)
  coucx_example(example_blocks blocks.cpp)
  foreach(step step1 step2 step3)
    coucx_example(tutorial_${step} tutorial/${step}.cpp)
  endforeach()
  foreach(name asio libuv own_loop threads)
    coucx_example(example_${name} integration/${name}.cpp)
  endforeach()
  target_link_libraries(example_libuv PRIVATE PkgConfig::LIBUV)
endif()

if(TARGET coucx::pmix)
  coucx_example(shuffle integration/shuffle.cpp)
  target_link_libraries(shuffle PRIVATE coucx::pmix)
endif()
