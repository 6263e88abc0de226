// Transforms a convolution's filters for Winograd's method.
#pragma once

#include "compiler/trace/tensor_ops.h"

namespace symtrace {

/// The convolution as a prim::Winograd with packed weights. `winograd_cut` must take its sizes.
Tensor by_winograd(const prim::Convolution& geometry, Tensor image, Tensor weights, int tile);

}  // namespace symtrace
