# A user's project. With COUCX_GIT it fetches coucx; otherwise it finds an installed one.
cmake_minimum_required(VERSION 4.4)
project(consumer LANGUAGES CXX)

if(COUCX_GIT)
  include(FetchContent)
  FetchContent_Declare(coucx GIT_REPOSITORY ${COUCX_GIT} GIT_TAG main)
  FetchContent_MakeAvailable(coucx)
else()
  find_package(coucx REQUIRED COMPONENTS pmix)
endif()

add_executable(echo echo.cpp)
target_link_libraries(echo PRIVATE coucx::coucx coucx::pmix)

# The static library must also fit into a shared one.
add_library(plugin SHARED echo.cpp)
target_link_libraries(plugin PRIVATE coucx::coucx)
