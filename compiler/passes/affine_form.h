// Sees a tensor as the 8-bit integers that a quantiser made of it.
#pragma once

#include "compiler/trace/builder.h"

namespace symtrace {

/// (integers - zero) * scale + offset. The last three are f32 of the integers' rank, with an
/// element for each of some equal blocks, and can be broadcast against one another.
struct AffineForm {
  Tensor integers;
  std::optional<Tensor> zero;
  std::optional<Tensor> scale;
  std::optional<Tensor> offset;

  /// The most blocks that any of them has along an axis.
  Expr blocks(int axis) const;
  AffineForm permuted(const Axes& order) const;
};

/// Looks through reshapes, permutations and conversions between float types.
std::optional<AffineForm> affine_form(Tensor x);

}  // namespace symtrace
