// Running totals along an axis, and the positions of the true elements of a mask.
#pragma once

#include "runtime/common/functions.h"
#include "runtime/kernels/operands.h"

namespace symtrace::rt {

/// Both tensors are a dense [outer, extent, inner].
template <class T>
struct ScanArguments {
  T* result;
  const T* input;
  int64_t outer;
  int64_t extent;
  int64_t inner;
};

/// For float, double and the integers; LogSumExp is for the first two. Totals of floats are kept in
/// double.
template <class T, Combiner kHow>
void scan(const Workers& workers, const ScanArguments<T>& arguments);

/// The first `count` of them. If there are fewer, the rest are 0.
void true_positions(const Workers& workers, int64_t* result, int64_t count, const Bool* mask,
                    int64_t length);

}  // namespace symtrace::rt
