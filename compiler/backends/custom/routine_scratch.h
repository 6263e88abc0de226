// The working memory of the routines.
#pragma once

#include "compiler/trace/trace.h"

namespace symtrace {

/// In bytes, for each worker. It is 0 for an operation that calls no routine.
Expr routine_scratch(const Trace& trace, const Operation& operation);

}  // namespace symtrace
