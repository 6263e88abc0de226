// What a float Convolution would cost in a narrow form, by its executor's own figures.
#pragma once

#include "compiler/passes/quantization.h"

namespace symtrace {

/// Builds a narrow form from stand-ins for the image and the filters.
using NarrowForm = std::function<Tensor(Tensor image, Tensor filters)>;

/// How many cycles that form saves, which may be negative. It is infinite if the user prefers a
/// kernel of that form, or if the executor has no figures.
double cycles_saved(const Trace& trace, const Operation& convolution, const NarrowForm& form,
                    const QuantizationContext& context);

}  // namespace symtrace
