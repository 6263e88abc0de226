# What symtracec compiles and links into models. It finds this folder beside its own.
set(SYMTRACE_SUPPORT_DIR "${PROJECT_BINARY_DIR}/lib/symtrace")

# A copy, since a cross compiler must not see the rest of this machine's headers.
configure_file("${DLPACK_INCLUDE_DIR}/dlpack/dlpack.h" include/dlpack/dlpack.h COPYONLY)
set(public_headers "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>"
                   "$<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}/include>" "$<INSTALL_INTERFACE:include>")
add_library(symtrace_headers INTERFACE)
target_include_directories(symtrace_headers INTERFACE ${public_headers})

symtrace_layer(common USES symtrace_headers)
target_compile_options(symtrace_common PRIVATE ${SYMTRACE_MODEL_FLAGS})
# Apart from the folder common, which symtracec may have to compile where there is no xxHash.
target_sources(symtrace_common PRIVATE checksum/checksum.cpp checksum/block_avx2.cpp)
configure_file("${XXHASH_INCLUDE_DIR}/xxhash.h" xxhash/xxhash.h COPYONLY)
target_include_directories(symtrace_common SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/xxhash")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64" AND NOT CMAKE_CXX_COMPILER_TARGET MATCHES "aarch64|arm64")
  set_source_files_properties(checksum/block_avx2.cpp PROPERTIES COMPILE_OPTIONS -mavx2)
endif()
symtrace_layer(platform USES Threads::Threads ${CMAKE_DL_LIBS})
add_subdirectory(loader)
if(SYMTRACE_TASKS)
  add_subdirectory(tasks)
endif()
if(NOT SYMTRACE_COMPILER)
  return()
endif()

symtrace_layer(reference USES symtrace_common)
symtrace_layer(threads USES symtrace_common)
symtrace_layer(call USES symtrace_reference symtrace_threads)
symtrace_expose(symtrace_call PUBLIC runtime/device)
symtrace_layer(routines USES symtrace_reference symtrace_threads)
target_include_directories(symtrace_routines SYSTEM PRIVATE "${EIGEN_INCLUDE_DIR}")
# Eigen's one guarded static is the sizes of caches, which are constants here.
target_compile_options(symtrace_routines PRIVATE -fno-threadsafe-statics)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(targets aarch64)
else()
  set(targets x86-64-v2 x86-64-v3 x86-64-v4)
endif()
# symtracec builds the kernels of any other from their sources, when a model first needs them.
set(SYMTRACE_PREBUILT "${targets}" CACHE STRING "The instruction sets to build the kernels for")
set(targets ${SYMTRACE_PREBUILT})
set(SYMTRACE_TARGETS ${targets} PARENT_SCOPE)

add_library(symtrace_kernel_headers INTERFACE)
symtrace_expose(symtrace_kernel_headers INTERFACE runtime/kernels)
symtrace_expose(symtrace_kernel_headers INTERFACE runtime/simd)
target_link_libraries(symtrace_kernel_headers INTERFACE symtrace_call)

file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS kernels/*.cpp)
set(linked symtrace_common symtrace_reference symtrace_threads symtrace_call symtrace_routines)
foreach(target IN LISTS targets)
  add_library(symtrace_kernels_${target} STATIC ${kernel_sources})
  target_link_libraries(symtrace_kernels_${target} PUBLIC symtrace_kernel_headers PRIVATE symtrace_routines)
  if(NOT target STREQUAL aarch64)
    target_compile_options(symtrace_kernels_${target} PUBLIC -march=${target})
  endif()
  list(APPEND linked symtrace_kernels_${target})
endforeach()
foreach(library IN LISTS linked)
  target_compile_options(${library} PRIVATE ${SYMTRACE_MODEL_FLAGS})
  set_target_properties(${library} PROPERTIES ARCHIVE_OUTPUT_DIRECTORY "${SYMTRACE_SUPPORT_DIR}"
                                              SYMTRACE_IS_FOR_MODELS ON)
endforeach()

# With the sources, which symtracec builds itself for another processor and for --sanitize.
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" common/* call/* kernels/*
     reference/* routines/* simd/* threads/* device/*)
set(copies)
function(copy_for_models from to)
  set(copy "${SYMTRACE_SUPPORT_DIR}/include/${to}")
  add_custom_command(OUTPUT "${copy}" DEPENDS "${from}" COMMENT "Copying ${to}"
                     COMMAND "${CMAKE_COMMAND}" -E copy "${from}" "${copy}")
  set(copies ${copies} "${copy}" PARENT_SCOPE)
endfunction()
foreach(file IN LISTS files)
  copy_for_models("${PROJECT_SOURCE_DIR}/${file}" "${file}")
endforeach()
copy_for_models("${CMAKE_CURRENT_SOURCE_DIR}/include/symtrace/symtrace.h" symtrace/symtrace.h)
copy_for_models("${DLPACK_INCLUDE_DIR}/dlpack/dlpack.h" dlpack/dlpack.h)
add_custom_target(symtrace_support_files ALL DEPENDS ${copies})
add_dependencies(symtrace_support_files ${linked})

if(SYMTRACE_LIBTORCH)
  add_subdirectory(torch)
endif()
