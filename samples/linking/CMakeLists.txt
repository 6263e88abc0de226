# A project of its own: cmake -S samples/linking -B out -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.21)
project(linking LANGUAGES C CXX)

if(NOT TARGET symtrace::symtrace)
  find_package(symtrace REQUIRED)
endif()

symtrace_add_model(classifier MODEL ../demo/classifier.pt2)
add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE classifier)

# With STATIC, the model and the runtime are inside the program.
symtrace_add_model(scorer MODEL ../demo/classifier.pt2 STATIC)
add_executable(score score.c)
target_link_libraries(score PRIVATE scorer)
