# libsymtrace, shared and static.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp ../platform/*.cpp)
list(FILTER sources EXCLUDE REGEX "/plain_terminate.cpp$")
add_library(symtrace SHARED ${sources} $<TARGET_OBJECTS:symtrace_common>)
add_library(symtrace_static STATIC ${sources} $<TARGET_OBJECTS:symtrace_common>)
add_library(symtrace::symtrace ALIAS symtrace)
add_library(symtrace::static ALIAS symtrace_static)
foreach(library symtrace symtrace_static)
  add_dependencies(${library} symtrace_common)
  symtrace_expose(${library} PRIVATE runtime/common)
  symtrace_expose(${library} PRIVATE runtime/loader)
  symtrace_expose(${library} PRIVATE runtime/platform)
  target_include_directories(${library} PUBLIC ${public_headers})
  target_compile_options(${library} PRIVATE -Oz -fno-plt -fno-rtti -ffunction-sections -fdata-sections)
endforeach()
# The rest runs once, or waits. These do without what g++ would spend on loops that run long.
set(compact -fno-align-functions -fno-align-jumps -fno-align-loops -fno-reorder-blocks-and-partition
            -freorder-blocks-algorithm=simple -fno-tree-vectorize -fno-tree-ch -fno-schedule-insns2)
set_source_files_properties(context.cpp host_call.cpp host_memory.cpp job.cpp outputs.cpp stop.cpp thread_pool.cpp
                            workspace.cpp PROPERTIES COMPILE_OPTIONS "-O2;$<$<CXX_COMPILER_ID:GNU>:${compact}>")

# This makes it smaller. The static one must link with any compiler, so it has objects of its own.
include(CheckIPOSupported)
if(NOT DEFINED SYMTRACE_HAS_LTO)
  check_ipo_supported(RESULT has_lto LANGUAGES CXX)
  set(SYMTRACE_HAS_LTO ${has_lto} CACHE INTERNAL "")
endif()
set_target_properties(symtrace PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
if(SYMTRACE_HAS_LTO AND NOT SYMTRACE_SANITIZE)
  set_target_properties(symtrace PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
  target_link_options(symtrace PRIVATE -Oz -fno-plt -ffunction-sections $<$<CXX_COMPILER_ID:GNU>:-flto-partition=one>)
endif()

target_link_libraries(symtrace_static INTERFACE $<$<LINK_LANGUAGE:C>:stdc++> m ${CMAKE_DL_LIBS} pthread)
set_target_properties(symtrace_static PROPERTIES OUTPUT_NAME symtrace EXPORT_NAME static
                      ARCHIVE_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

# It is never unloaded, since the pool's threads run its code.
target_link_libraries(symtrace PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(symtrace PRIVATE LINKER:-z,nodelete,-z,now,-z,noseparate-code,--gc-sections,--as-needed
                    "LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(symtrace PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 1)
if(NOT SYMTRACE_SANITIZE)
  target_sources(symtrace PRIVATE plain_terminate.cpp)
  set_source_files_properties(plain_terminate.cpp PROPERTIES COMPILE_OPTIONS -fno-lto)
  target_link_options(symtrace PRIVATE -static-libstdc++ -static-libgcc
                      LINKER:--wrap=_ZN9__gnu_cxx27__verbose_terminate_handlerEv)
  # Across sources, g++ gives a function with only destructors to run the unwinding routine of C.
  target_link_options(symtrace PRIVATE LINKER:--defsym=__gcc_personality_v0=__gxx_personality_v0)
endif()

# The pool alone, for calibration, and for the tests and benchmarks that look inside it.
add_library(symtrace_pool STATIC EXCLUDE_FROM_ALL job.cpp seats.cpp thread_pool.cpp)
target_compile_options(symtrace_pool PRIVATE $<$<CONFIG:Release>:-O2>)
symtrace_expose(symtrace_pool PUBLIC runtime/loader)
target_link_libraries(symtrace_pool PUBLIC symtrace_common symtrace_platform)
