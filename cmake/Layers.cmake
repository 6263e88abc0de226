# A layer is a folder that builds as one library. Its headers are reached through a folder of links
# that only its dependents have on their include path, so including a layer that is not declared
# with USES fails to compile.

# Makes `folder`'s headers visible, as "folder/name.h", to `target` and to what links it.
function(symtrace_expose target scope folder)
  string(REPLACE "/" "_" name "${folder}")
  set(link "${PROJECT_BINARY_DIR}/layers/${name}/${folder}")
  get_filename_component(parent "${link}" DIRECTORY)
  file(MAKE_DIRECTORY "${parent}")
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/${folder}" "${link}" SYMBOLIC)
  target_include_directories(${target} ${scope} "${PROJECT_BINARY_DIR}/layers/${name}")
endfunction()

# symtrace_layer(NAME [USES target...]) builds the subfolder NAME as the target symtrace_NAME.
function(symtrace_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 LAYER "" "" "USES")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${name}/*.cpp")
  file(RELATIVE_PATH folder "${PROJECT_SOURCE_DIR}" "${CMAKE_CURRENT_SOURCE_DIR}/${name}")
  add_library(symtrace_${name} STATIC ${sources})
  symtrace_expose(symtrace_${name} PUBLIC "${folder}")
  target_link_libraries(symtrace_${name} PUBLIC ${LAYER_USES})
endfunction()

# Parsing common headers is half of a source's compile. symtrace_precompile(TARGET HEADER...) or
# symtrace_precompile(TARGET REUSE_FROM OTHER) saves that, with g++.
function(symtrace_precompile target)
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    return()
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-fpch-preprocess;-fpch-deps>")
  if(ARGV1 STREQUAL REUSE_FROM)
    target_precompile_headers(${target} ${ARGN})
  else()
    list(TRANSFORM ARGN REPLACE "(.+)" "$<$<COMPILE_LANGUAGE:CXX>:<\\1$<ANGLE-R>>")
    target_precompile_headers(${target} PRIVATE ${ARGN})
  endif()
endfunction()
