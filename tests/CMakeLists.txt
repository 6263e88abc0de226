find_package(Catch2 REQUIRED)
add_compile_options($<$<CONFIG:Release>:-O0>)

if(Catch2_VERSION VERSION_LESS 3)
  add_library(test_main STATIC unit/main.cpp)
  target_link_libraries(test_main PUBLIC Catch2::Catch2)
else()
  add_library(test_main INTERFACE)
  target_link_libraries(test_main INTERFACE Catch2::Catch2WithMain)
endif()
add_library(test_support INTERFACE)
symtrace_expose(test_support INTERFACE tests/unit)
target_link_libraries(test_support INTERFACE test_main)

# symtrace_test(NAME FOLDER library...) builds every source of unit/FOLDER into one test.
function(symtrace_test name folder)
  file(GLOB sources CONFIGURE_DEPENDS "unit/${folder}/*.cpp" "unit/${folder}/*.c")
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE test_support ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  symtrace_precompile(${name} tests/unit/catch.h)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

symtrace_test(test_compiler compiler symtrace_driver symtrace)
add_dependencies(test_compiler symtrace_support_files)

# The kernels are tested for each instruction set that this CPU has, and with AVX-512's lane count
# and tile shape if it lacks that.
include(CheckCXXSourceRuns)
set(CMAKE_REQUIRED_INCLUDES "${PROJECT_SOURCE_DIR}")
foreach(target IN LISTS SYMTRACE_TARGETS)
  string(MAKE_C_IDENTIFIER "${target}" name)
  check_cxx_source_runs("
    #include <cstring>
    #include \"${PROJECT_SOURCE_DIR}/runtime/common/target.cpp\"
    int main() {
      using namespace symtrace::rt;
      for (Target each : kTargets) if (runs_here(each) && !std::strcmp(name_of(each), \"${target}\")) return 0;
      return 1;
    }" CPU_RUNS_${name})
  if(CPU_RUNS_${name})
    symtrace_test(test_kernels_${name} kernels symtrace_kernels_${target})
    set(best_kernels symtrace_kernels_${target})
  endif()
endforeach()
if(CPU_RUNS_x86_64_v4)
  # AMX's products, over the emulated instructions of unit/amx.
  add_library(emulated_amx OBJECT ../runtime/kernels/amx/bf16.cpp ../runtime/kernels/amx/bytes.cpp)
  target_include_directories(emulated_amx BEFORE PRIVATE unit/amx)
  target_compile_definitions(emulated_amx PUBLIC SYMTRACE_EMULATES_AMX)
  target_compile_options(emulated_amx PRIVATE ${SYMTRACE_MODEL_FLAGS} -O1)
  target_link_libraries(emulated_amx PUBLIC symtrace_kernels_x86-64-v4)
  add_executable(test_amx unit/kernels/block_driver_test.cpp unit/kernels/quantized_test.cpp)
  target_link_libraries(test_amx PRIVATE test_support emulated_amx)
  set_target_properties(test_amx PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  add_test(NAME test_amx COMMAND test_amx)
else()
  file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/runtime/kernels/*.cpp")
  add_library(wide_kernels STATIC ${kernel_sources})
  target_compile_definitions(wide_kernels PUBLIC SYMTRACE_LANES=16)
  target_compile_options(wide_kernels PRIVATE ${SYMTRACE_MODEL_FLAGS} -O1)
  target_link_libraries(wide_kernels PUBLIC symtrace_kernel_headers)
  symtrace_test(test_kernels_16_lanes kernels wide_kernels)
endif()

# The task engine has a test for each of its layers.
file(GLOB layers CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/unit/tasks" unit/tasks/*)
foreach(layer IN LISTS layers)
  symtrace_test(test_${layer} tasks/${layer} symtrace_${layer})
endforeach()

symtrace_test(test_pool pool symtrace_pool)
# The same under ThreadSanitizer, which cannot follow a fork, and may find its address ranges taken
# if they are randomised.
if(NOT SYMTRACE_SANITIZE AND NOT CMAKE_CROSSCOMPILING AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  file(GLOB sources CONFIGURE_DEPENDS unit/pool/*.cpp)
  get_target_property(pool symtrace_pool SOURCES)
  list(TRANSFORM pool PREPEND "${PROJECT_SOURCE_DIR}/runtime/loader/")
  add_executable(test_pool_races ${sources} ${pool} "${PROJECT_SOURCE_DIR}/runtime/platform/threads.cpp")
  target_link_libraries(test_pool_races PRIVATE test_support symtrace_pool -fsanitize=thread)
  target_compile_options(test_pool_races PRIVATE -fsanitize=thread -g1)
  set_target_properties(test_pool_races PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  add_test(NAME test_pool_races COMMAND setarch -R $<TARGET_FILE:test_pool_races> "~[fork]")
endif()

symtrace_test(test_runtime runtime symtrace symtrace_platform)
function(compile_for_runtime_test name macro)
  set(model "${CMAKE_CURRENT_BINARY_DIR}/${name}.so")
  set(trace "${CMAKE_CURRENT_SOURCE_DIR}/unit/runtime/${name}.trace")
  add_custom_command(OUTPUT "${model}" DEPENDS symtracec symtrace_support_files "${trace}"
                     COMMAND symtracec "${trace}" -o "${model}" --quiet)
  target_sources(test_runtime PRIVATE "${model}")
  set_source_files_properties("${model}" PROPERTIES HEADER_FILE_ONLY ON)
  target_compile_definitions(test_runtime PRIVATE ${macro}="${model}")
endfunction()
compile_for_runtime_test(accumulate MODEL_PATH)
compile_for_runtime_test(late_buffers LATE_BUFFERS_PATH)
compile_for_runtime_test(spin SPIN_PATH)

set(SYMTRACE_BEST_KERNELS ${best_kernels} PARENT_SCOPE)

if(TARGET symtrace_libtorch)
  add_library(custom_operators SHARED end_to_end/custom_operators.cpp)
  target_link_libraries(custom_operators PRIVATE symtrace_libtorch)
endif()

# test_native.py runs it, since it needs exported folders.
add_executable(tasks_wrapper end_to_end/tasks_wrapper.cpp)
target_link_libraries(tasks_wrapper PRIVATE test_support symtrace_tasks nlohmann_json::nlohmann_json Threads::Threads)
set_target_properties(tasks_wrapper PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_executable(plain_runner end_to_end/plain_runner.c)
target_link_libraries(plain_runner PRIVATE symtrace)
set_target_properties(plain_runner PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_executable(soak end_to_end/soak.cpp)
target_link_libraries(soak PRIVATE symtrace::tasks Threads::Threads)
set_target_properties(soak PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
