include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/coucx")
install(DIRECTORY include/ DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DOCDIR}")
install(TARGETS coucx EXPORT coucx-targets)
install(EXPORT coucx-targets NAMESPACE coucx:: DESTINATION "${package_dir}")
if(TARGET coucx_pmix)
  install(TARGETS coucx_pmix EXPORT coucx-pmix-targets)
  install(EXPORT coucx-pmix-targets NAMESPACE coucx:: DESTINATION "${package_dir}")
endif()

configure_package_config_file(cmake/coucx-config.cmake.in coucx-config.cmake INSTALL_DESTINATION "${package_dir}")
write_basic_package_version_file(coucx-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/coucx-config.cmake" "${PROJECT_BINARY_DIR}/coucx-config-version.cmake"
              cmake/FindUCX.cmake
        DESTINATION "${package_dir}")

# Relative to the file itself, so that the installation can be moved.
file(RELATIVE_PATH pc_to_prefix "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_PREFIX}")
file(RELATIVE_PATH prefix_to_include "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/coucx.pc.in coucx.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/coucx.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The coucx developers")
  set(CPACK_DEBIAN_PACKAGE_NAME libcoucx-dev)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libucx-dev (>= ${UCX_VERSION})")
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libasio-dev, libpmix-dev, libuv1-dev")
  include(CPack)
endif()
