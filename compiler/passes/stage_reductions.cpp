#include <algorithm>
#include <bit>

#include "compiler/loops/long_reductions.h"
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

/// Into how many parts an axis is cut.
struct Parts {
  /// The most in this range that divide the axis, if any does.
  int64_t most;
  int64_t fewest;
  int64_t otherwise;
};

/// Reduces all of `axes` but the first, which it only shortens to some parts. An axis of size 1
/// follows those.
Tensor reduce_to_parts(Tensor x, Combiner how, Axes axes, Parts wanted) {
  Builder& builder = *x.builder;
  const int cut = axes[0];
  const Expr extent = x.size(cut);
  for (int& axis : axes) {
    ++axis;
  }
  int64_t parts = wanted.most;
  while (parts >= wanted.fewest && known_divisor(extent) % parts != 0) {
    --parts;
  }
  Tensor pieces;
  if (parts >= wanted.fewest) {
    const Shape split = {parts, floor_div(extent, parts)};
    pieces =
        reshape(x, joined(joined(sublist(x.shape(), 0, cut), split), sublist(x.shape(), cut + 1)));
  } else {
    // Slices would give `x` two users, and so it would be stored. The last element is repeated.
    parts = wanted.otherwise;
    const Expr length = ceil_div(extent, parts);
    const Tensor place =
        iota_along(builder, parts, 0, 2) * length + iota_along(builder, length, 1, 2);
    pieces = gather(x, cut, {minimum(place, max(extent - 1, 0))});
    const Shape spread = joined(place.shape(), Shape(x.rank() - cut - 1, 1));
    if (how == Combiner::Sum || how == Combiner::Product) {
      pieces = where(reshape(place, spread) < extent, pieces, how == Combiner::Sum ? 0 : 1);
    }
  }
  return reduce(pieces, how, axes);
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

/// `axes` are in order, and none has size 1.
std::optional<Tensor> in_stages_for_cpu(Tensor x, Combiner how, const Axes& axes) {
  constexpr double kShortRun = 128;
  constexpr double kLeastRows = 64;
  constexpr Parts kParts{.most = 24, .fewest = 8, .otherwise = 8};
  if (how == Combiner::Product) {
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
  const Tensor parts =
      first.cuts ? remove_axes(reduce_to_parts(terms, how, first.axes, kParts), {first.axes[0] + 1})
                 : reduce(terms, how, first.axes);
  return reduce(parts, how, axes);
}

std::optional<Tensor> in_stages_for_gpu(Tensor x, Combiner how, const Axes& axes) {
  constexpr int64_t kManyBlocks = 1024;
  constexpr int64_t kShortestPart = 512;
  const Trace& trace = x.builder->trace();
  Shape result = x.shape();
  std::for_each(axes.begin(), axes.end(), [&](int axis) { result[axis] = 1; });
  const Expr extent = product(permuted(x.shape(), axes));
  if (!is_long_and_narrow(trace, x.builder->facts(), extent, product(result))) {
    return std::nullopt;
  }
  const auto results =
      static_cast<uint64_t>(std::clamp(trace.estimate(product(result)), 1.0, 256.0));
  int64_t parts = kManyBlocks / static_cast<int64_t>(std::bit_ceil(results));
  if (extent.is_static() || !product(result).is_static()) {
    parts =
        static_cast<int64_t>(std::clamp<double>(trace.estimate(extent) / kShortestPart, 2, parts));
  }
  // The reduced axes become one, where the last of them lies.
  Axes before = axis_range(0, axes.back());
  std::erase_if(before, [&](int axis) { return std::ranges::count(axes, axis) > 0; });
  const Axes after = axis_range(axes.back() + 1, x.rank());
  const Tensor lines =
      reshape(permute(with_own_deviations(x), joined(joined(before, axes), after)),
              {product(permuted(x.shape(), before)), extent, product(permuted(x.shape(), after))});
  const Tensor first = reduce_to_parts(lines, how, {1}, {parts, parts / 2 + 1, parts});
  return reshape(reduce(first, how, {1}), result);
}

}  // namespace

Trace stage_reductions(const Trace& trace, bool is_for_gpu) {
  const auto rule = [&](Builder& /*builder*/, const Operation& operation,
                        const Tensors& operands) -> std::optional<Tensor> {
    const auto* whole = operation.as<prim::Reduce>();
    Axes axes = whole != nullptr ? whole->axes : Axes();
    std::erase_if(axes, [&](int axis) { return operands[0].size(axis) == 1; });
    std::sort(axes.begin(), axes.end());
    if (axes.empty()) {
      return std::nullopt;
    }
    return (is_for_gpu ? in_stages_for_gpu : in_stages_for_cpu)(operands[0], whole->how, axes);
  };
  return rewrite(trace, "stage reductions", rule);
}

}  // namespace symtrace
