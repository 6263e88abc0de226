// Decides whether a model's images keep their channels last, or lie in planes as PyTorch's do.
#pragma once

#include "compiler/plan/kernel_table.h"

namespace symtrace {

/// Planes suit a model whose convolutions are narrow, or are too few to repay transposing its
/// inputs and outputs. If so, each Convolution becomes a PlanarConvolution between permutations.
Trace choose_planar_images(Trace trace, std::span<const KernelRow> rows, const Tuning& tuning,
                           const std::function<bool(const Operation&)>& is_mine);

}  // namespace symtrace
