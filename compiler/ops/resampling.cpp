#include "compiler/ops/resampling.h"

#include "compiler/ops/formulas.h"

namespace symtrace {

Tensor resample(Tensor x, Combiner how, const std::vector<Taps>& axes) {
  Tensors positions;
  Tensors weights;
  for (const Taps& axis : axes) {
    positions.push_back(axis.positions);
    if (how == Combiner::Sum) {
      weights.push_back(broadcast_to(axis.weights.value_or(fill(*x.builder, 1, x.dtype())),
                                     axis.positions.shape()));
    }
  }
  return x.builder->emit(prim::Resample{x.rank() - static_cast<int>(axes.size()), how},
                         joined(joined({x}, positions), weights));
}

Tensor rearrange(Tensor x, int first, const Tensors& positions) {
  // A gather fuses, and moves whole rows well. A table of one axis pays only if many lines share
  // it.
  constexpr double kManyLines = 32;
  if (positions.size() == 1 && (first + 1 < x.rank() || x.builder->trace().estimate(product(sublist(
                                                            x.shape(), 0, first))) < kManyLines)) {
    return gather(x, first, positions);
  }
  Tensors operands = {x};
  for (const Tensor position : positions) {
    operands.push_back(insert_axis(position, 1));
  }
  return x.builder->emit(prim::Resample{first, Combiner::Replace}, operands);
}

Tensor decompose_resample(const prim::Resample& resample, const Tensors& operands) {
  const bool sums = resample.how == Combiner::Sum;
  const int axes = static_cast<int>(operands.size() - 1) / (sums ? 2 : 1);
  Tensor x = operands[0];
  for (int index = 0; index < axes; ++index) {
    const int axis = resample.axis + index;
    const Tensor positions = operands[1 + index];
    if (resample.how == Combiner::Replace) {
      x = gather(x, axis, {flatten(positions)});
      continue;
    }
    const auto aligned = [&](Tensor table) { return padded_to_rank(table, x.rank() + 1 - axis); };
    const Tensor taken = gather(x, axis, {clamp(positions, 0, x.size(axis) - 1)});
    const Expr least = is_float(x.dtype()) ? Expr::real(-INFINITY) : Expr(INT64_MIN);
    const Tensor terms =
        where(aligned((positions >= 0) & (positions < x.size(axis))),
              sums ? taken * aligned(operands[1 + axes + index]) : taken, sums ? Expr(0) : least);
    x = remove_axes(reduce(terms, resample.how, {axis + 1}), {axis + 1});
  }
  return x;
}

}  // namespace symtrace
