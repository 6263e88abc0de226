# libsymtrace, shared and static.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/no_demangler.cpp$")
add_library(symtrace_loader OBJECT ${sources})
symtrace_expose(symtrace_loader PRIVATE runtime/loader)
target_link_libraries(symtrace_loader PRIVATE symtrace_common)
# A copy, since a cross compiler must not see the rest of this machine's headers.
configure_file("${XXHASH_INCLUDE_DIR}/xxhash.h" xxhash/xxhash.h COPYONLY)
target_include_directories(symtrace_loader SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/xxhash")
target_compile_options(symtrace_loader PRIVATE -Oz -fno-plt -fno-rtti -ffunction-sections -fdata-sections)
# The rest runs once, or waits for a GPU.
set_source_files_properties(checksum.cpp context.cpp thread_pool.cpp PROPERTIES COMPILE_OPTIONS
                            "-O2;$<$<CXX_COMPILER_ID:GNU>:-fno-align-functions;-fno-align-jumps;-fno-align-loops;-fno-reorder-blocks-and-partition>")

set(objects $<TARGET_OBJECTS:symtrace_loader> $<TARGET_OBJECTS:symtrace_common>)
add_library(symtrace SHARED ${objects})
add_library(symtrace_static STATIC ${objects})
add_library(symtrace::symtrace ALIAS symtrace)
add_library(symtrace::static ALIAS symtrace_static)
foreach(library symtrace symtrace_static)
  add_dependencies(${library} symtrace_common)
  target_include_directories(${library} INTERFACE ${public_headers})
endforeach()

target_link_libraries(symtrace_static INTERFACE $<$<LINK_LANGUAGE:C>:stdc++> m ${CMAKE_DL_LIBS} pthread)
set_target_properties(symtrace_static PROPERTIES OUTPUT_NAME symtrace EXPORT_NAME static
                      ARCHIVE_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

# It is never unloaded, since the pool's threads run its code.
target_link_libraries(symtrace PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(symtrace PRIVATE LINKER:-z,nodelete,-z,noseparate-code,--gc-sections,--as-needed
                    "LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(symtrace PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 1)
if(NOT SYMTRACE_SANITIZE)
  target_sources(symtrace PRIVATE no_demangler.cpp)
  target_link_options(symtrace PRIVATE -static-libstdc++ -static-libgcc LINKER:--wrap=__cxa_demangle)
endif()
