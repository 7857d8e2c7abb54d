add_library(harness STATIC harness.cpp)
find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
target_link_libraries(harness PRIVATE CLI11::CLI11 PUBLIC nlohmann_json::nlohmann_json)

function(coucx_benchmark name)
  add_executable(bench_${name} ${name}.cpp)
  target_link_libraries(bench_${name} PRIVATE harness ${ARGN})
endfunction()

pkg_check_modules(ZEROMQ REQUIRED IMPORTED_TARGET libzmq)
pkg_check_modules(OPENMPI REQUIRED IMPORTED_TARGET ompi-c)

coucx_benchmark(raw_ucp coucx::ucx)
coucx_benchmark(zeromq PkgConfig::ZEROMQ)
coucx_benchmark(mpi PkgConfig::OPENMPI)
target_compile_definitions(bench_mpi PRIVATE OMPI_SKIP_MPICXX)

pkg_check_modules(BENCH_LIBUV REQUIRED IMPORTED_TARGET libuv)
coucx_benchmark(interfaces coucx::coucx PkgConfig::BENCH_LIBUV)
coucx_benchmark(connections coucx::coucx)
add_library(bench_verbs_counter MODULE ../tests/support/verbs_counter.cpp)
target_sources(bench_connections PRIVATE ../tests/support/process.cpp)
