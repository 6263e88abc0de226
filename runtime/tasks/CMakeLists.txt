# libsymtrace_tasks, which runs exported folders.
function(task_layer name)
  symtrace_layer(${name} USES ${ARGN})
  target_compile_options(symtrace_${name} PRIVATE $<$<CONFIG:Release>:-O2> -ffunction-sections -fdata-sections)
  symtrace_unite(symtrace_${name})
  if(name STREQUAL base)
    symtrace_precompile(symtrace_base nlohmann/json.hpp fmt/format.h filesystem functional mutex span)
  else()
    symtrace_precompile(symtrace_${name} REUSE_FROM symtrace_base)
  endif()
endfunction()

task_layer(base symtrace fmt::fmt-header-only nlohmann_json::nlohmann_json Threads::Threads)
task_layer(tokenizer symtrace_base ${ONIGURUMA_LIBRARY} ${UTF8PROC_LIBRARY})
target_include_directories(symtrace_tokenizer SYSTEM PUBLIC ${ONIGURUMA_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR})
task_layer(folder symtrace_tokenizer)
symtrace_expose(symtrace_folder PUBLIC runtime/common)
task_layer(encoders symtrace_folder symtrace_platform)
# At -O2, g++ 12 leaves its loops over a row of pixels scalar.
set_source_files_properties(folder/resize.cpp PROPERTIES COMPILE_OPTIONS -ftree-vectorize)
task_layer(scheduler symtrace_folder ${CMAKE_DL_LIBS})
task_layer(sampling symtrace_base)
string(LENGTH "${SYMTRACE_SANITIZE}" is_sanitized)  # its commas would split an expression
set_source_files_properties(sampling/passes.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_OPTIONS "-O3;-ffp-contract=off;-fno-trapping-math"
  COMPILE_DEFINITIONS "$<$<BOOL:${is_sanitized}>:SYMTRACE_NO_CLONES>")
task_layer(generation symtrace_sampling symtrace_scheduler symtrace_tokenizer)
task_layer(api symtrace_encoders symtrace_generation)

add_library(symtrace_tasks SHARED $<TARGET_OBJECTS:symtrace_api>)
add_library(symtrace::tasks ALIAS symtrace_tasks)
target_link_libraries(symtrace_tasks PUBLIC symtrace PRIVATE symtrace_api)
target_link_options(symtrace_tasks PRIVATE LINKER:--gc-sections,--as-needed
                    "LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(symtrace_tasks PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 1 EXPORT_NAME tasks
                                                INSTALL_RPATH "$ORIGIN;$ORIGIN/symtrace")
# A process has one libstdc++, and the system's may be too old for a PyTorch that is loaded later.
if(NOT SYMTRACE_SANITIZE)
  target_link_options(symtrace_tasks PRIVATE -static-libstdc++ -static-libgcc)
endif()
