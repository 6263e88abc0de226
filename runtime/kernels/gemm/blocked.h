// The blocked, threaded matrix product behind matmul and convolution.
#pragma once

#include "runtime/kernels/gemm/gemm.h"

namespace symtrace::rt {

struct FloatRows {
  const float* data;
  int64_t row_step;
};

/// The left factor, which need not exist as a matrix.
struct LeftFactor {
  const void* source;
  /// Gives a block as floats: where they lie, or copied to `buffer` with rows `step` apart.
  FloatRows (*block)(const void* source, int64_t matrix, Range rows, Range depth, float* buffer,
                     int64_t step);
};

/// `arguments.left` is not read.
void blocked_product(const Workers& workers, const MatMulArguments& arguments, LeftFactor left);

}  // namespace symtrace::rt
