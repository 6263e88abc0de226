# The install tree and its packages. Its parts find one another by relative paths, so it can move.
include(CMakePackageConfigHelpers)

install(TARGETS symtrace symtrace_static EXPORT symtrace DESTINATION lib)
install(DIRECTORY runtime/include/ DESTINATION include)
install(FILES "${DLPACK_INCLUDE_DIR}/dlpack/dlpack.h" DESTINATION include/symtrace/dlpack)
if(SYMTRACE_COMPILER)
  install(TARGETS symtracec symtrace-run EXPORT symtrace RUNTIME_DEPENDENCY_SET tools DESTINATION bin)
  if(SKBUILD)
    include(cmake/Wheel.cmake)
  else()
    # These two change their names between releases of a system, so the tools bring their own.
    install(RUNTIME_DEPENDENCY_SET tools PRE_INCLUDE_REGEXES "^lib(fmt|zip)" PRE_EXCLUDE_REGEXES "."
            DESTINATION lib/symtrace)
  endif()
  install(DIRECTORY "${PROJECT_BINARY_DIR}/lib/symtrace" DESTINATION lib
          REGEX "symtrace/(runtime|libsymtrace_torch.so)$" EXCLUDE)
  install(DIRECTORY schemas DESTINATION share/symtrace)
endif()
# It points to this machine's LibTorch, so packages leave it out.
if(TARGET symtrace_torch)
  install(TARGETS symtrace_torch DESTINATION lib/symtrace COMPONENT torch)
  install(DIRECTORY "${PROJECT_BINARY_DIR}/lib/symtrace/runtime" DESTINATION lib/symtrace COMPONENT torch OPTIONAL)
endif()
if(SKBUILD)
  install(TARGETS symtrace_python DESTINATION .)
endif()
include(cmake/Notices.cmake)

install(EXPORT symtrace NAMESPACE symtrace:: FILE symtrace-targets.cmake DESTINATION lib/cmake/symtrace)
write_basic_package_version_file(symtrace-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/symtrace-config.cmake cmake/AddModel.cmake
              "${PROJECT_BINARY_DIR}/symtrace-config-version.cmake" DESTINATION lib/cmake/symtrace)
configure_file(cmake/symtrace.pc.in symtrace.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/symtrace.pc" DESTINATION lib/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  # The build folder is a prefix too, which `symtrace prefix` names after `make dev`.
  export(EXPORT symtrace NAMESPACE symtrace:: FILE lib/cmake/symtrace/symtrace-targets.cmake)
  write_basic_package_version_file(lib/cmake/symtrace/symtrace-config-version.cmake
                                   COMPATIBILITY AnyNewerVersion)
  configure_file(cmake/symtrace-config.cmake lib/cmake/symtrace/symtrace-config.cmake COPYONLY)
  configure_file(cmake/AddModel.cmake lib/cmake/symtrace/AddModel.cmake COPYONLY)
  configure_file(cmake/symtrace.pc.in lib/pkgconfig/symtrace.pc @ONLY)
  configure_file("${DLPACK_INCLUDE_DIR}/dlpack/dlpack.h" include/symtrace/dlpack/dlpack.h COPYONLY)
  file(GLOB headers CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}/runtime" runtime/include/symtrace/*)
  foreach(header IN LISTS headers)
    file(CREATE_LINK "${PROJECT_SOURCE_DIR}/runtime/${header}" "${PROJECT_BINARY_DIR}/${header}" SYMBOLIC)
  endforeach()

  set(CPACK_GENERATOR TGZ DEB)
  set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR}" symtrace Unspecified /)
  set(CPACK_PACKAGE_FILE_NAME "symtrace-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
  set(CPACK_PACKAGE_CONTACT "symtrace")
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Ahead-of-time compiler for PyTorch models with symbolic sizes")
  set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "Compiles an exported program into a self-contained shared library.")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "g++ | clang, binutils")
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
