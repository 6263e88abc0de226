#include <algorithm>

#include "compiler/loops/loop_nest.h"
#include "compiler/passes/passes.h"
#include "compiler/trace/rewriter.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

/// Below this many elements, a second kernel costs more than the other threads bring.
constexpr double kLeastElements = 65536;
constexpr double kEnoughParts = 16;
/// How many results that lie side by side make one unit of a thread's work.
constexpr int64_t kColumnsInUnit = 512;

double estimate_of(Tensor x, const Axes& axes) {
  return x.builder->trace().estimate(product(permuted(x.shape(), axes)));
}

/// Reduces all of `axes` but the first, which it only shortens to a few parts.
Tensor reduce_to_parts(Tensor x, Combiner how, Axes axes) {
  constexpr int64_t kMostParts = 24;
  constexpr int64_t kFewestParts = 8;
  Builder& builder = *x.builder;
  const int cut = axes[0];
  const Expr extent = x.size(cut);
  Shape shape = x.shape();
  for (int& axis : axes) {
    shape[axis++] = 1;
  }
  int64_t parts = kMostParts;
  while (parts >= kFewestParts && known_divisor(extent) % parts != 0) {
    --parts;
  }
  Tensor pieces;
  if (parts >= kFewestParts) {
    const Shape split = {parts, floor_div(extent, parts)};
    pieces =
        reshape(x, joined(joined(sublist(x.shape(), 0, cut), split), sublist(x.shape(), cut + 1)));
  } else {
    // Slices would give `x` two users, and so it would be stored. The last element is repeated.
    parts = kFewestParts;
    const Expr length = ceil_div(extent, parts);
    const Tensor place =
        iota_along(builder, parts, 0, 2) * length + iota_along(builder, length, 1, 2);
    pieces = gather(x, cut, {minimum(place, max(extent - 1, 0))});
    const Shape spread = joined(place.shape(), Shape(x.rank() - cut - 1, 1));
    pieces = how == Combiner::Sum ? where(reshape(place, spread) < extent, pieces, 0) : pieces;
  }
  return reshape(reduce(pieces, how, axes), replaced(shape, cut, parts));
}

struct FirstStage {
  Axes axes;
  /// Whether the first of them is only shortened.
  bool cuts = false;
};

/// Leaves the outermost axes to a second stage, until the first has work for many threads.
std::optional<FirstStage> for_all_threads(Tensor x, const Axes& axes) {
  constexpr double kShortestPart = 32;
  constexpr double kSmallestPart = 1024;
  // A reduction along memory shares a kernel with its users, which is worth some idle threads.
  constexpr double kEnoughRows = 4;
  const Trace& trace = x.builder->trace();
  const Expr columns = product(sublist(x.shape(), axes.back() + 1));
  Shape kept = sublist(x.shape(), 0, axes.back() + 1);
  std::for_each(axes.begin(), axes.end(), [&](int axis) { kept[axis] = 1; });
  double units = modest_estimate(trace, product(kept) * ceil_div(columns, kColumnsInUnit));
  if (units >= (columns == 1 ? kEnoughRows : kEnoughParts) ||
      estimate_of(x, axes) * trace.estimate(columns) < kLeastElements) {
    return std::nullopt;
  }
  int taken = 0;
  for (; units < kEnoughParts; ++taken) {
    const Axes rest = sublist(axes, taken + 1);
    if (estimate_of(x, rest) < std::max(kShortestPart, kSmallestPart / trace.estimate(columns))) {
      break;
    }
    units *= modest_estimate(trace, x.size(axes[taken]));
  }
  const Axes first = sublist(axes, taken);
  const bool cuts = units < kEnoughParts && estimate_of(x, {first[0]}) >= kShortestPart;
  return cuts || taken > 0 ? std::optional(FirstStage{first, cuts}) : std::nullopt;
}

/// A norm's deviations are used again once the variance is known, and two kernels would share them
/// through memory. Their opposites have the same squares, and no other user.
Tensor with_own_deviations(Tensor x) {
  const auto is_map = [](Tensor value, Function function) {
    return value.from<prim::Map>() != nullptr && value.from<prim::Map>()->function == function;
  };
  if (!is_map(x, Function::Multiply) || x.operand(0) != x.operand(1) ||
      !is_map(x.operand(), Function::Subtract) ||
      x.operand().operand(1).from<prim::Broadcast>() == nullptr) {
    return x;
  }
  const Tensor opposite = x.operand().operand(1) - x.operand().operand(0);
  return opposite * opposite;
}

std::optional<Tensor> in_stages(Builder& /*builder*/, const Operation& operation,
                                const Tensors& operands) {
  constexpr double kShortRun = 128;
  constexpr double kLeastRows = 64;
  const auto* whole = operation.as<prim::Reduce>();
  if (whole == nullptr || whole->how == Combiner::Product) {
    return std::nullopt;
  }
  const Tensor x = operands[0];
  Axes axes = whole->axes;
  std::erase_if(axes, [&](int axis) { return x.size(axis) == 1; });
  std::sort(axes.begin(), axes.end());
  if (axes.empty()) {
    return std::nullopt;
  }
  // The groups of a channels-last image: each channel is reduced first, so vectors span groups.
  Axes rows = axes;
  Axes run;
  for (Axes all = significant_axes(x.shape()); !rows.empty() && all.back() == rows.back();) {
    run.insert(run.begin(), rows.back());
    rows.pop_back();
    all.pop_back();
  }
  const bool has_groups =
      !run.empty() && estimate_of(x, run) < kShortRun && estimate_of(x, rows) >= kLeastRows;
  const std::optional<FirstStage> shared = for_all_threads(x, has_groups ? rows : axes);
  if (!shared && !has_groups) {
    return std::nullopt;
  }
  const FirstStage first = shared.value_or(FirstStage{rows});
  const Tensor terms = with_own_deviations(x);
  return reduce(first.cuts ? reduce_to_parts(terms, whole->how, first.axes)
                           : reduce(terms, whole->how, first.axes),
                whole->how, axes);
}

}  // namespace

Trace stage_reductions(const Trace& trace) {
  return rewrite(trace, "stage reductions", in_stages);
}

}  // namespace symtrace
