# Finds UCX and defines coucx::ucx. CMAKE_PREFIX_PATH selects among installations.
#
# UCX's own CMake package is not used: some distributions leave it out, and it cannot be loaded twice.

find_path(UCX_INCLUDE_DIR ucp/api/ucp.h)
foreach(part ucp uct ucs ucm)
  find_library(UCX_${part}_LIBRARY ${part})
endforeach()

if(UCX_INCLUDE_DIR)
  file(READ "${UCX_INCLUDE_DIR}/ucp/api/ucp_version.h" _ucx_version_header)
  string(REGEX MATCH "UCP_API_MAJOR +([0-9]+).*define UCP_API_MINOR +([0-9]+)" _ucx_match "${_ucx_version_header}")
  set(UCX_VERSION "${CMAKE_MATCH_1}.${CMAKE_MATCH_2}")
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(UCX
  REQUIRED_VARS UCX_ucp_LIBRARY UCX_uct_LIBRARY UCX_ucs_LIBRARY UCX_ucm_LIBRARY UCX_INCLUDE_DIR
  VERSION_VAR UCX_VERSION
  REASON_FAILURE_MESSAGE "coucx needs UCX 1.13 or later. Install libucx-dev (Debian, Ubuntu), ucx-devel \
(Fedora, RHEL) or ucx (conda-forge), or point CMAKE_PREFIX_PATH at an installation.")

if(UCX_FOUND AND NOT TARGET coucx::ucx)
  add_library(coucx::ucx INTERFACE IMPORTED GLOBAL)
  target_include_directories(coucx::ucx INTERFACE "${UCX_INCLUDE_DIR}")
  target_link_libraries(coucx::ucx INTERFACE "${UCX_ucp_LIBRARY}" "${UCX_uct_LIBRARY}" "${UCX_ucs_LIBRARY}"
                                             "${UCX_ucm_LIBRARY}")
endif()
