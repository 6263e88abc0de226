// Arithmetic on complex tensors, by their parts.
#pragma once

#include "compiler/ops/formulas.h"

namespace symtrace {

struct Parts {
  Tensor real;
  Tensor imaginary;
};

inline Parts parts_of(Complex z) {
  return {pick(z.pairs, z.pairs.rank() - 1, 0), pick(z.pairs, z.pairs.rank() - 1, 1)};
}

/// A choice, where a concatenation would have to be stored.
inline Complex from_parts(Tensor real, Tensor imaginary) {
  const Tensors both = broadcast_together({real, imaginary});
  const int rank = both[0].rank();
  return {
      where(iota(*real.builder, 2) < 1, insert_axis(both[0], rank), insert_axis(both[1], rank))};
}

inline Complex joined_parts(const Parts& z) {
  return from_parts(z.real, z.imaginary);
}

inline Parts from_polar(Tensor size, Tensor angle) {
  // Without the choice, an infinite size would make a real number's other part NaN.
  return {size * map(Function::Cos, {angle}),
          where(equals(angle, 0), angle, size * map(Function::Sin, {angle}))};
}

/// A number, or a real or a complex tensor, with parts of `dtype`.
Complex as_complex(Builder& builder, const Argument& value, DType dtype);
/// The type of the parts that these promote to.
DType part_type(const Arguments& arguments);

}  // namespace symtrace
