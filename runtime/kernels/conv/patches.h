// Convolutions of some of the lines of a result, which count on through the slices and the batch.
#pragma once

#include "runtime/kernels/conv/conv.h"
#include "runtime/kernels/gemm/float_tile.h"

namespace symtrace::rt {

struct Patches {
  const ConvolutionArguments& arguments;
  int64_t first_pixel;
};

/// A block of a LeftFactor whose source is Patches.
template <class Storage>
Rows<float> patch_block(const void* source, int64_t matrix, Range rows, Range depth, float* buffer,
                        int64_t step);

inline bool is_pointwise(const ConvolutionAxis& axis) {
  return axis.kernel == 1 && axis.stride == 1 && axis.padding == 0 && axis.output == axis.input;
}

inline bool is_pointwise(const ConvolutionArguments& arguments) {
  return is_pointwise(arguments.slices) && is_pointwise(arguments.height) &&
         is_pointwise(arguments.width);
}

/// The product of all the patches and the weights.
MatMulArguments product_of(const ConvolutionArguments& arguments);

/// The epilogue sees the first of the pixels as row `first_row`.
template <class Storage = float>
void convolve_lines(const Workers& workers, const ConvolutionArguments& arguments, Range lines,
                    int64_t first_row);

}  // namespace symtrace::rt
