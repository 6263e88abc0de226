// Reads the options that say what to compile for, and refuses those that do not go together.
#pragma once

#include "compiler/driver/pipeline.h"
#include "compiler/target/machine.h"

namespace symtrace {

/// All throw BadInput.
void check_outputs(const CompileOptions& options);
/// "native" is the best that this CPU runs.
Machine choose_machine(const CompileOptions& options);
Executors choose_executors(const CompileOptions& options, const Target& target);

}  // namespace symtrace
