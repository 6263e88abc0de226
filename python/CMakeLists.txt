# From Python 3.12 on, a wheel's module uses the stable ABI, and so serves every later Python.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# The package is assembled in python/ of the build folder.
set(package "${PROJECT_BINARY_DIR}/python/symtrace")
file(GLOB sources CONFIGURE_DEPENDS *.cpp *.c)
nanobind_add_module(symtrace_python STABLE_ABI NB_SUPPRESS_WARNINGS ${sources})
set_source_files_properties(retake_gil.c PROPERTIES COMPILE_OPTIONS -fno-exceptions)
target_link_libraries(symtrace_python PRIVATE symtrace symtrace_tasks ${CMAKE_DL_LIBS})
symtrace_expose(symtrace_python PRIVATE runtime/common)
symtrace_expose(symtrace_python PRIVATE python)
# A process has one libstdc++, and the system's may be too old for a PyTorch that is imported later.
target_link_options(symtrace_python PRIVATE -static-libstdc++ -static-libgcc
                    "LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
# Python 3.13 does not detect them in clang 14.
target_compile_definitions(symtrace_python PRIVATE _Py_USE_GCC_BUILTIN_ATOMICS=1)
set_target_properties(symtrace_python PROPERTIES OUTPUT_NAME _native INSTALL_RPATH "$ORIGIN/lib"
                                                 LIBRARY_OUTPUT_DIRECTORY "${package}")

file(MAKE_DIRECTORY "${package}")
file(GLOB files CONFIGURE_DEPENDS symtrace/*.py symtrace/*.pyi symtrace/py.typed symtrace/_*/__init__.py)
list(TRANSFORM files REPLACE "(/symtrace/_[a-z]+)/__init__.py$" "\\1")
foreach(file IN LISTS files)
  get_filename_component(name "${file}" NAME)
  file(CREATE_LINK "${file}" "${package}/${name}" SYMBOLIC)
endforeach()

# A wheel gets this command from pip.
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/bin/symtrace" CONTENT [[#!/bin/sh
exec "@Python_EXECUTABLE@" -m symtrace "$@"
]] @ONLY)
file(CHMOD "${PROJECT_BINARY_DIR}/bin/symtrace" PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE
     GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
