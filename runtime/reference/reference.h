// One plain implementation of each primitive, with ranks, types and axes all given at run time.
//
// They fold constants in the compiler, run whatever no faster executor claims, and are what the
// other executors are tested against. Each takes the result first and then the operands, all dense.
#pragma once

#include <cstdint>

#include "runtime/common/dtype.h"

namespace symtrace::rt::reference {

struct Tensor {
  const void* data;  // only the result's is written
  DType dtype;
  int rank;
  int64_t shape[kMaxRank];
};

struct Arguments {
  const Tensor* tensors;
  int64_t tensor_count;
  const int64_t* attributes;
  double real;
};

using Kernel = void (*)(const Arguments&);

/// Attributes: whether the value is `real`; the value if it is not.
void fill(const Arguments& arguments);
void iota(const Arguments& arguments);
/// Attributes: the Function.
void map(const Arguments& arguments);
void convert(const Arguments& arguments);
/// Any view. Attributes: an offset into the operand; a stride for each axis of the result.
void view(const Arguments& arguments);
/// Attributes: the axis.
void concat(const Arguments& arguments);
/// Attributes: the axis, the start and the step.
void update(const Arguments& arguments);
/// Attributes: the Combiner; for each axis of the operand, whether it is reduced.
void reduce(const Arguments& arguments);
/// Attributes: the Combiner and the axis.
void scan(const Arguments& arguments);
/// Along the last axis. Attributes: whether to descend.
void argsort(const Arguments& arguments);
/// Attributes: the first indexed axis.
void gather(const Arguments& arguments);
/// Attributes: the first indexed axis and the Combiner.
void scatter(const Arguments& arguments);
void true_positions(const Arguments& arguments);
void fourier(const Arguments& arguments);
void matmul(const Arguments& arguments);
/// Attributes: the bits. The result may be the first operand.
void store_in_pages(const Arguments& arguments);
/// Attributes: the bits, the key heads, and the cap as the bits of a double. `real` is the scale.
void paged_attention(const Arguments& arguments);
/// Attributes: whether it has rates, and whether it corrects.
void recurrence(const Arguments& arguments);
/// The result may be the first operand.
void store_rows(const Arguments& arguments);
void picked_matmul(const Arguments& arguments);
/// Attributes: those of a Rounding.
void quantize(const Arguments& arguments);
// The attributes of these are those of a Packing, whether the weights are rotated, and their
// columns.
void pack_quantized(const Arguments& arguments);
/// The same, but false if a float is past 1e32, or an integer, less its zero point, does not fit
/// the bits.
bool try_pack_quantized(const Arguments& arguments);
void dequantize(const Arguments& arguments);
void quantized_matmul(const Arguments& arguments);

}  // namespace symtrace::rt::reference
