add_executable(call_overhead call_overhead.cpp)
target_link_libraries(call_overhead PRIVATE symtrace)
target_compile_options(call_overhead PRIVATE -O2)
set_target_properties(call_overhead PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_executable(ceilings ceilings.cpp)
target_link_libraries(ceilings PRIVATE ${SYMTRACE_BEST_KERNELS} symtrace_pool)
target_compile_options(ceilings PRIVATE -O2)
set_target_properties(ceilings PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_executable(sampling sampling.cpp)
target_link_libraries(sampling PRIVATE symtrace_sampling)
set_target_properties(sampling PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_executable(pages pages.cpp)
target_link_libraries(pages PRIVATE ${SYMTRACE_BEST_KERNELS} symtrace_pool)
target_compile_options(pages PRIVATE -O2)
set_target_properties(pages PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_executable(pool pool.cpp)
target_link_libraries(pool PRIVATE symtrace_pool)
set_target_properties(pool PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_executable(record_tasks record_tasks.cpp)
target_link_libraries(record_tasks PRIVATE symtrace symtrace_arrays symtrace_common symtrace_platform
                      nlohmann_json::nlohmann_json)
target_compile_options(record_tasks PRIVATE -O1)
set_target_properties(record_tasks PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
