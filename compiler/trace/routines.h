// The prebuilt routines of runtime/routines: what is too irregular for the primitives, such as a
// factorisation. A trace calls one as an External whose target is "symtrace." and its name.
#pragma once

#include "compiler/trace/builder.h"
#include "compiler/trace/meta.h"

namespace symtrace {

/// The name of the routine that `operation` calls, or nothing.
std::optional<std::string> routine_of(const Operation& operation);

/// Its meta rule. Throws InvalidTrace for an unknown name, or operands that do not fit.
Inference infer_routine(std::string_view name, const std::vector<TensorType>& operands,
                        const Shape& scalars);

/// Whether it treats any further leading axes as a batch.
bool takes_batches(std::string_view name);

Tensors call_routine(std::string_view name, const Tensors& operands, const Shape& scalars = {});

}  // namespace symtrace
