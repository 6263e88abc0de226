// The blocked, threaded matrix product behind products and convolutions.
#pragma once

#include "runtime/common/strided.h"
#include "runtime/kernels/micro/tile.h"

namespace symtrace::rt {

template <class T>
struct Rows {
  const T* data;
  int64_t row_step;
};

/// The left factor, which need not exist as a matrix.
template <class T>
struct LeftFactor {
  const void* source;
  /// Gives a block: where it lies, or copied to `buffer` with rows `step` apart.
  Rows<T> (*block)(const void* source, int64_t matrix, Range rows, Range depth, T* buffer,
                   int64_t step);
};

/// `arguments.left` is not read. Unless it is packed, the right factor is copied a strip at a time,
/// and Storage is the type that it is copied to.
template <class Storage, bool kIsPacked>
void blocked_product(const Workers& workers, const MatMulArguments& arguments,
                     LeftFactor<Sum<Storage>> left);

/// Where one of the batch's matrices starts.
inline int64_t batch_offset(const MatMulArguments& arguments, const Strided& operand,
                            int64_t matrix) {
  return Odometer<kMostBatchAxes>(arguments.batch, arguments.batch_axes, matrix)
      .offset(operand.strides);
}

}  // namespace symtrace::rt
