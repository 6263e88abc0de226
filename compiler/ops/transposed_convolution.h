// A transposed convolution as plain ones.
#pragma once

#include "compiler/trace/tensor_ops.h"

namespace symtrace {

/// `image` is channels-last, and `weight` is PyTorch's [channels, filters / groups, kernel...].
/// `crop` is taken off both ends of each axis, and `extra` is added to the far one.
Tensor transposed_convolution(Tensor image, Tensor weight, const prim::Convolution& geometry,
                              const Shape& crop, const Shape& extra);

}  // namespace symtrace
