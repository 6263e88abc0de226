// The last part of --explain, which goes through the model operator by operator.
#pragma once

#include "compiler/plan/executor.h"

namespace symtrace {

/// For each operation of the model: who claimed its primitives, who declined and why, and why a
/// kernel ends there. `with_composites` is the trace from before any was decomposed.
std::string explain_operators(const Trace& with_composites, const Trace& lowered,
                              const Executors& executors);

}  // namespace symtrace
