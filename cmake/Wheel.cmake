# Gives a wheel's tools and task engine every library that manylinux does not promise.
set(promised "^(ld-linux|linux-vdso|lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|z)\\.so)")

# A wheel holds no links, so each goes in once, under the name that programs ask for.
function(symtrace_bundle library)
  file(REAL_PATH "${library}" library)
  execute_process(COMMAND "${CMAKE_OBJDUMP}" -p "${library}" OUTPUT_VARIABLE headers COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCH "SONAME +([^\n]+)" line "${headers}")
  install(PROGRAMS "${library}" DESTINATION lib/symtrace RENAME "${CMAKE_MATCH_1}")
endfunction()

set(bundled)
get_target_property(kind fmt::fmt TYPE)
if(kind STREQUAL SHARED_LIBRARY)
  get_target_property(bundled fmt::fmt LOCATION)
endif()
if(NOT LIBZIP_LIBRARY MATCHES "\\.a$")
  execute_process(COMMAND ldd "${LIBZIP_LIBRARY}" OUTPUT_VARIABLE listed COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "=> /[^ \n]+" needs "${listed}")
  foreach(library IN LISTS needs)
    string(SUBSTRING "${library}" 3 -1 library)
    cmake_path(GET library FILENAME name)
    if(NOT name MATCHES "${promised}")
      list(APPEND SYMTRACE_LIBZIP_NEEDS "${library}")
    endif()
  endforeach()
  list(APPEND bundled "${LIBZIP_LIBRARY}" ${SYMTRACE_LIBZIP_NEEDS})
endif()
foreach(library "${ONIGURUMA_LIBRARY}" "${UTF8PROC_LIBRARY}")
  if(NOT library MATCHES "\\.a$")
    list(APPEND bundled "${library}")
  endif()
endforeach()
foreach(library IN LISTS bundled)
  symtrace_bundle("${library}")
endforeach()

# Each further name of a library would be a copy.
set_target_properties(symtrace_tasks PROPERTIES VERSION 1)

# Unlike RUNPATH, the older RPATH also serves the libraries that libzip asks for.
foreach(tool symtracec symtrace-run)
  target_link_options(${tool} PRIVATE LINKER:--disable-new-dtags)
endforeach()
