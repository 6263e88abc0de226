set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_subdirectory(linking)
add_subdirectory(custom_operator)
add_subdirectory(question_answering)
