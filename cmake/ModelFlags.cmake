# The flags of all code in a model, whether this build compiles it or symtracec does. It needs no C++
# runtime, wraps integers as PyTorch does, and rounds the same wherever it is inlined.
set(any_compiler -O2 -fno-exceptions -fno-rtti -fwrapv -fno-math-errno -ffp-contract=off
                 -fno-strict-aliasing -fsigned-char)
set(gnu_only -fno-gnu-unique)
# A model keeps only the parts of the runtime that it calls.
set(runtime_only -ffunction-sections -fdata-sections)

set(SYMTRACE_MODEL_FLAGS ${any_compiler} ${runtime_only} "$<$<CXX_COMPILER_ID:GNU>:${gnu_only}>")

# The same lists as strings, for compiler/toolchain.
set(SYMTRACE_MODEL_FLAG_DEFINITIONS)
foreach(group any_compiler gnu_only runtime_only)
  string(TOUPPER ${group} name)
  list(JOIN ${group} " " flags)
  list(APPEND SYMTRACE_MODEL_FLAG_DEFINITIONS "SYMTRACE_FLAGS_${name}=\"${flags}\"")
endforeach()
