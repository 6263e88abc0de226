// Tensors as their bits: `view(dtype)`, and the floats of eight bits.
#pragma once

#include "compiler/ops/invocation.h"

namespace symtrace {

/// The same bytes as another type. The last axis grows or shrinks to fit.
Tensor reinterpreted(Tensor x, DType dtype);
/// The same as the result of `view`, through which `remove_mutation` carries writes.
Tensor view_as_type(Tensor x, DType dtype);

/// A trace holds these numbers as bf16, which has them all.
struct Float8 {
  int fraction_bits;
  int bias;
  enum class Specials : uint8_t {
    Ieee,        // the greatest exponent is for infinity and NaN
    NoInfinity,  // all ones is NaN
    NoMinusZero  // its bits are NaN instead
  } specials;

  double value_of(int bits) const;
  /// As eager's conversion to this type rounds.
  Tensor rounded(Tensor x) const;
  /// Between u8 and the numbers.
  Tensor from_bits(Tensor bits) const;
  Tensor to_bits(Tensor x) const;
};

}  // namespace symtrace
