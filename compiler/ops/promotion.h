// PyTorch's rules for the type of a result.
#pragma once

#include "compiler/ops/invocation.h"

namespace symtrace {

DType promote(DType a, DType b);

/// Within a kind (bool, integer, float), tensors with dimensions outrank those without, and those
/// outrank numbers. Skips None.
DType result_type(const Arguments& arguments);

/// f32 for integers and bool.
inline DType float_type(DType dtype) {
  return is_float(dtype) ? dtype : DType::F32;
}

/// A tensor or a number, as a tensor of `dtype`.
Tensor as_tensor(Builder& builder, const Argument& argument, DType dtype);

/// `argument`, with a check that an int given at run time fits `dtype`. Eager has one where it
/// stores a number, though not in arithmetic.
const Argument& fitting(Builder& builder, const Argument& argument, DType dtype);

/// The tensor of a `fitting` argument.
Tensor as_stored(Builder& builder, const Argument& argument, DType dtype);

/// An operand of a formula whose result is a `dtype`: in the compute type, and rounded to `dtype`
/// first only if it is a tensor.
Tensor as_operand(Builder& builder, const Argument& argument, DType dtype);

}  // namespace symtrace
