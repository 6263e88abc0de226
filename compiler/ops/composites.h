// The meaning of each composite, in primitives.
#pragma once

#include "compiler/trace/builder.h"

namespace symtrace {

/// May emit other composites.
Tensors decompose(const Operation& composite, const Tensors& operands);

}  // namespace symtrace
