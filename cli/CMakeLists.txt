add_compile_options($<$<CONFIG:Release>:-O1>)

list(APPEND CMAKE_BUILD_RPATH "${PROJECT_BINARY_DIR}/lib/symtrace/runtime")
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib/symtrace/runtime" "$ORIGIN/../lib/symtrace" "$ORIGIN/../lib")

add_executable(symtracec symtracec.cpp)
add_executable(symtrace::symtracec ALIAS symtracec)
target_link_libraries(symtracec PRIVATE symtrace_driver CLI11::CLI11)
add_dependencies(symtracec symtrace_support_files)

file(GLOB run_sources CONFIGURE_DEPENDS folder/*.cpp run/*.cpp)
add_executable(symtrace-run symtrace_run.cpp ${run_sources})
symtrace_expose(symtrace-run PRIVATE cli)
symtrace_expose(symtracec PRIVATE cli)
target_link_libraries(symtrace-run PRIVATE symtrace_tasks symtrace_arrays CLI11::CLI11
                      nlohmann_json::nlohmann_json ${UTF8PROC_LIBRARY})
target_include_directories(symtrace-run SYSTEM PRIVATE ${UTF8PROC_INCLUDE_DIR})
target_compile_definitions(symtrace-run PRIVATE SYMTRACE_VERSION="${PROJECT_VERSION}")
