# A project of its own: cmake -S samples/question_answering -B out -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.21)
project(question_answering LANGUAGES CXX)

if(NOT TARGET symtrace::tasks)
  find_package(symtrace REQUIRED)
endif()

add_executable(answer answer.cpp)
target_compile_features(answer PRIVATE cxx_std_20)
target_link_libraries(answer PRIVATE symtrace::tasks)
