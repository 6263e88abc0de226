// The composites of images in bytes, as primitives.
#pragma once

#include "compiler/trace/builder.h"

namespace symtrace {

/// Gives nothing for any other composite.
Tensors decompose_byte_image(const Operation& composite, const Tensors& operands);

}  // namespace symtrace
