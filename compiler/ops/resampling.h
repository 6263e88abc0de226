// Builds a Resample, for pooling, resizing and padding, and takes one apart.
#pragma once

#include "compiler/trace/tensor_ops.h"

namespace symtrace {

/// What each position along one axis of a result is made of. Both are [count, taps].
struct Taps {
  Tensor positions;
  /// For a sum. Without them, each is 1.
  std::optional<Tensor> weights;
};

/// Along the last axes of `x`, one for each of `axes`.
Tensor resample(Tensor x, Combiner how, const std::vector<Taps>& axes);
/// A gather along each of some neighbouring axes from `first` on, with a vector of positions.
Tensor rearrange(Tensor x, int first, const Tensors& positions);

/// As gathers and reductions.
Tensor decompose_resample(const prim::Resample& resample, const Tensors& operands);

}  // namespace symtrace
