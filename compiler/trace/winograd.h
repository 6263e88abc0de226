// What a prim::Winograd stands for.
#pragma once

#include "compiler/trace/primitives.h"
#include "runtime/common/winograd.h"

namespace symtrace {

/// Nothing unless there are one to three axes, whose kernels and strides are modest constants.
std::optional<rt::WinogradCut> winograd_cut(int tile, const Shape& kernel, const Shape& strides);

/// The convolution before its filters were transformed.
struct PlainForm {
  /// `image` and `transformed` are the shapes of the operands.
  PlainForm(const prim::Winograd& winograd, const Shape& image, const Shape& transformed);

  prim::Convolution geometry;
  Shape weights;
  /// Only an invalid operation has none.
  std::optional<rt::WinogradCut> cut;
};

}  // namespace symtrace
