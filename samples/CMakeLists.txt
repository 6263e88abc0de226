set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_executable(similarity sentence_similarity/similarity.cpp)
target_link_libraries(similarity PRIVATE symtrace::symtrace)

add_executable(generate text_generation/generate.cpp)
target_link_libraries(generate PRIVATE symtrace::symtrace)

add_subdirectory(linking)
add_subdirectory(custom_operator)
