// Combines values into a tensor at places that indices give, in the values' row-major order.
#pragma once

#include "runtime/common/functions.h"
#include "runtime/kernels/operands.h"

namespace symtrace::rt {

/// Each list of strides has one for each axis of the values, in elements.
struct ScatterIndex {
  const int64_t* data;
  const int64_t* strides;
  /// Of the axis that it indexes. It counts from the end if negative, and is clamped.
  int64_t extent;
  int64_t step;
};

struct ScatterArguments {
  void* result;
  /// Dense, and may be the result; or one element that stands for all.
  const void* base;
  bool is_base_uniform;
  int64_t result_count;
  int rank;
  const int64_t* shape;
  /// What a position adds to the place in the result: 0 along an axis on which values may meet.
  const int64_t* result_strides;
  const void* values;
  const int64_t* value_strides;
  /// So that rows of a table need not be gathered and weighted first: `source` adds to the place
  /// in `values`, and `weights`, of their type, multiply them. Either may be null.
  const ScatterIndex* source;
  const void* weights;
  const int64_t* weight_strides;
  int index_count;
  const ScatterIndex* indices;
};

/// For every element type, and every combiner but LogSumExp. Only a Sum of float or double takes
/// weights.
template <class Storage, Combiner kHow>
void scatter(const Workers& workers, const ScatterArguments& arguments);

}  // namespace symtrace::rt
