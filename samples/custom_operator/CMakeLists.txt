# A project of its own: cmake -S samples/custom_operator -B out -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.21)
project(custom_operator LANGUAGES C CXX)

if(NOT TARGET symtrace::symtrace)
  find_package(symtrace REQUIRED)
endif()

# It takes only the headers, so it needs nothing of symtrace's when it runs.
add_library(nibbles SHARED nibbles.c)
target_include_directories(nibbles PRIVATE
                           $<TARGET_PROPERTY:symtrace::symtrace,INTERFACE_INCLUDE_DIRECTORIES>)
