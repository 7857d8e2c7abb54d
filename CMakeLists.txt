cmake_minimum_required(VERSION 4.4)
project(coucx VERSION 0.1.0 DESCRIPTION "C++23 coroutines over UCX" LANGUAGES CXX)

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16
   OR CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 22)
  message(FATAL_ERROR "coucx needs GCC 16 or clang 22, but ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_VERSION}.")
endif()

option(COUCX_BUILD_EXAMPLES "Build helloworld, perftest and the other examples" ${PROJECT_IS_TOP_LEVEL})
option(COUCX_BUILD_TESTS "Build the tests" OFF)
option(COUCX_BUILD_BENCHMARKS "Build the programs that the benchmark compares against" OFF)
option(COUCX_INSTALL "Generate the install rules and the package" ${PROJECT_IS_TOP_LEVEL})
option(COUCX_WERROR "Treat warnings in coucx's own code as errors" OFF)
set(COUCX_SANITIZE "" CACHE STRING "Sanitizers for coucx's own targets, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

list(PREPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(GNUInstallDirs)
find_package(UCX 1.13 REQUIRED)
find_package(Threads REQUIRED)
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(COUCX_PMIX QUIET IMPORTED_TARGET GLOBAL pmix)
endif()

# These apply to this directory and below, never to a project that includes it.
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
add_compile_options(-Wall -Wextra -Wconversion -Wno-sign-conversion $<$<BOOL:${COUCX_WERROR}>:-Werror>)
# Older versions of Asio look for coroutines only in the places where older versions of clang had them.
add_compile_definitions($<$<CXX_COMPILER_ID:Clang>:ASIO_HAS_CO_AWAIT> $<$<CXX_COMPILER_ID:Clang>:ASIO_HAS_STD_COROUTINE>)
if(COUCX_SANITIZE)
  # The vptr check needs a pipe, so it reports false faults in the tests that run out of descriptors.
  add_compile_options(-fsanitize=${COUCX_SANITIZE} -fno-sanitize=vptr -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_definitions(always_inline=unused)  # Instrumenting every inlined copy only slows the build.
  add_link_options(-fsanitize=${COUCX_SANITIZE})
endif()

function(coucx_add_library name)
  set(other_patterns base coro io net msg)
  list(TRANSFORM other_patterns REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0/*.cpp")
  file(GLOB_RECURSE core CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/core/*.cpp")
  file(GLOB other CONFIGURE_DEPENDS ${other_patterns})
  add_library(${name} STATIC ${core} ${other})
  target_compile_features(${name} PUBLIC cxx_std_23)
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}/src")
  target_link_libraries(${name} PUBLIC coucx::ucx Threads::Threads ${CMAKE_DL_LIBS})

  # Two translation units: the path from UCX's callback to a coroutine crosses several files and gains from
  # inlining, and the build is several times quicker. g++ then takes the sources for headers, and warns.
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP POSITION_INDEPENDENT_CODE ON)
  set_source_files_properties(${core} PROPERTIES UNITY_GROUP core)
  set_source_files_properties(${other} PROPERTIES UNITY_GROUP other)
  target_compile_options(${name} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  # Position-independent code would otherwise call through the symbol table even within one file. And reading
  # two fields in one wide load stalls when they were just written one by one, as nearly all here were.
  target_compile_options(${name} PRIVATE -fno-semantic-interposition -fno-tree-slp-vectorize)
endfunction()

coucx_add_library(coucx)
add_library(coucx::coucx ALIAS coucx)

if(COUCX_PMIX_FOUND)
  add_library(coucx_pmix STATIC src/interop/pmix.cpp)
  add_library(coucx::pmix ALIAS coucx_pmix)
  set_target_properties(coucx_pmix PROPERTIES EXPORT_NAME pmix POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(coucx_pmix PUBLIC coucx PRIVATE PkgConfig::COUCX_PMIX)
endif()

if(COUCX_BUILD_EXAMPLES OR COUCX_BUILD_TESTS OR COUCX_BUILD_BENCHMARKS)
  add_subdirectory(examples)
endif()
if(COUCX_BUILD_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
if(COUCX_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(COUCX_INSTALL)
  include(cmake/install.cmake)
endif()
