// What Sort, Search, Bag and Spectrum compute, in terms of simpler operations.
#pragma once

#include "compiler/trace/builder.h"

namespace symtrace {

/// Empty for any other operation.
Tensors decompose_sequence(const Operation& composite, const Tensors& operands);

}  // namespace symtrace
