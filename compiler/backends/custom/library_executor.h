// The executor that calls whole functions: symtrace's prebuilt routines, and the kernels of --ops.
// It claims nothing else, and every model for the CPU has it.
#pragma once

#include "compiler/plan/executor.h"
#include "compiler/trace/custom_operators.h"

namespace symtrace {

std::shared_ptr<const Executor> make_library_executor(CustomOperators operators);

}  // namespace symtrace
