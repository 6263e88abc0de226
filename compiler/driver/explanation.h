// What --explain prints.
#pragma once

#include "compiler/passes/passes.h"
#include "compiler/plan/executor.h"

namespace symtrace {

/// For each operation of the model: who claimed its primitives, who declined and why, and why a
/// kernel ends there. `with_composites` is the trace from before any was decomposed.
std::string explain(const Trace& with_composites, const Trace& lowered, const Executors& executors);

/// Under their topics, the notes aside.
std::string explain(const Remarks& remarks);

}  // namespace symtrace
