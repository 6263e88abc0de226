# symtrace_cpu_runs(TARGET RESULT) says whether this machine has an instruction set.
include(CheckCXXSourceRuns)

function(symtrace_cpu_runs target result)
  string(MAKE_C_IDENTIFIER "CPU_RUNS_${target}" known)
  set(CMAKE_REQUIRED_INCLUDES "${PROJECT_SOURCE_DIR}")
  check_cxx_source_runs("
    #include <cstring>
    #include \"${PROJECT_SOURCE_DIR}/runtime/common/target.cpp\"
    int main() {
      using namespace symtrace::rt;
      for (Target each : kTargets) if (runs_here(each) && !std::strcmp(name_of(each), \"${target}\")) return 0;
      return 1;
    }" ${known})
  set(${result} ${${known}} PARENT_SCOPE)
endfunction()
