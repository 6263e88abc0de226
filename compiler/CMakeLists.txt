# The compiler spends its time in the C++ toolchain and in copying weights, so it is built for a
# quick build, not for speed.
add_compile_options($<$<CONFIG:Release>:-O1>)

symtrace_layer(support USES fmt::fmt Threads::Threads ZLIB::ZLIB)
target_include_directories(symtrace_support PRIVATE "${XXHASH_INCLUDE_DIR}")
symtrace_layer(symbolic USES symtrace_support)
symtrace_layer(trace USES symtrace_symbolic symtrace_common)
symtrace_layer(arrays USES symtrace_trace nlohmann_json::nlohmann_json "${MINIZIP_LIBRARY}")
target_include_directories(symtrace_arrays PUBLIC "${MINIZIP_INCLUDE_DIR}")
symtrace_layer(ops USES symtrace_trace)
symtrace_layer(frontend USES symtrace_ops symtrace_model nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
symtrace_layer(passes USES symtrace_ops)
symtrace_layer(loops USES symtrace_trace)
symtrace_layer(executors USES symtrace_loops symtrace_reference symtrace_kernel_headers)
symtrace_layer(emit USES symtrace_executors nlohmann_json::nlohmann_json)
target_compile_definitions(symtrace_emit PUBLIC SYMTRACE_VERSION="${PROJECT_VERSION}")
symtrace_layer(driver USES symtrace_frontend symtrace_passes symtrace_emit symtrace_arrays)
