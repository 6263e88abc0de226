// Differences, gradients and integrals of sampled values.
#include "compiler/ops/formulas.h"

namespace symtrace {
namespace {

/// What the differences along `axis` are taken between.
struct Neighbours {
  Neighbours(Tensor x, int axis) {
    const Expr length = max(x.size(axis) - 1, 0);
    earlier = slice(x, axis, 0, length);
    later = slice(x, axis, x.size(axis) - length, length);
  }
  Tensor earlier;
  Tensor later;
};

Argument differences(Invocation& call) {
  Tensors pieces;
  for (const char* name : {"prepend", "self", "append"}) {
    if (call.has(name)) {
      pieces.push_back(
          convert(call.tensor(name), result_type({call["prepend"], call["self"], call["append"]})));
    }
  }
  const int axis = call.axis("dim", pieces[0].rank(), -1);
  const int64_t order = call.integer("n", 1);
  Tensor x = order == 0 ? call.tensor() : concat(pieces, axis);
  for (int64_t done = 0; done < order; ++done) {
    const auto [earlier, later] = Neighbours(widen(x), axis);
    x = x.dtype() == DType::B8 ? differs(later, earlier) : convert(later - earlier, x.dtype());
  }
  return x;
}

Rule trapezoid_rule(bool accumulates) {
  return [=](Invocation& call) {
    const Tensor given = call.tensor("y");
    const int axis = call.axis("dim", given.rank(), -1);
    const DType dtype = float_type(call.has("x") ? promote(given.dtype(), call.tensor("x").dtype())
                                                 : given.dtype());
    const Neighbours y(widen(convert(given, dtype)), axis);
    Tensor width = fill(call.builder(), call.scalar("dx", 1), y.later.dtype());
    if (const auto places = call.optional_tensor("x")) {
      const Tensor x = widen(convert(*places, dtype));
      const Neighbours ends(
          x.rank() == 1
              ? reshape(x, replaced(Shape(given.rank(), 1), axis, x.count()))
              : reshape(x, joined(Shape(std::max(given.rank() - x.rank(), 0), 1), x.shape())),
          axis);
      width = ends.later - ends.earlier;
    }
    const Tensor areas = (y.earlier + y.later) * width / 2;
    return convert(
        accumulates ? scan(areas, Combiner::Sum, axis) : remove_axes(sum(areas, {axis}), {axis}),
        dtype);
  };
}

/// Of second order inside, and of `edge_order` at the two ends.
Tensor gradient_along(Tensor f, int axis, Tensor spacing, int64_t edge_order) {
  const Expr length = f.size(axis);
  f.builder->require(less(edge_order, length));
  if (spacing.rank() > 0) {
    f.builder->require(equal(spacing.count(), length));
    const Neighbours places(padded_to_rank(spacing, f.rank() - axis), 0);
    spacing = places.later - places.earlier;
  }
  // The slope of the parabola through points `first`, ..., `first + 2`, at one of the three.
  const auto slope = [&](Expr first, Expr count, int at, bool is_linear = false) {
    const auto point = [&](int k) { return slice(f, axis, first + k, count); };
    const auto gap = [&](int k) {
      return spacing.rank() == 0 ? spacing : slice(spacing, 0, first + k, count);
    };
    if (is_linear || (at == 1 && spacing.rank() == 0)) {
      return is_linear ? (point(1) - point(0)) / gap(0) : (point(2) - point(0)) / (spacing * 2);
    }
    const Tensor left = (point(1) - point(0)) / gap(0);
    const Tensor curvature = ((point(2) - point(1)) / gap(1) - left) / (gap(0) + gap(1));
    return left + curvature * (at == 0 ? -gap(0) : (at == 1 ? gap(0) : gap(0) + gap(1) * 2));
  };
  return concat({slope(0, 1, 0, edge_order == 1), slope(0, length - 2, 1),
                 slope(length - 1 - edge_order, 1, 2, edge_order == 1)},
                axis);
}

Argument gradient(Invocation& call) {
  const Tensor self = call.tensor();
  const Arguments spacings = call.has("spacing") ? call["spacing"].leaves() : Arguments{Expr(1)};
  Tensors results;
  for (const int axis : reduced_axes(call, self)) {
    const Argument& spacing = spacings.at(spacings.size() == 1 ? 0 : results.size());
    const DType dtype = float_type(result_type({self, spacing}));
    results.push_back(convert(
        gradient_along(widen(convert(self, dtype)), axis,
                       as_operand(call.builder(), spacing, dtype), call.integer("edge_order", 1)),
        dtype));
  }
  return results;
}

}  // namespace

void add_calculus(Registry& registry) {
  registry.add("diff", differences);
  registry.add("gradient", gradient);
  registry.add("trapezoid trapz", trapezoid_rule(false));
  registry.add("cumulative_trapezoid", trapezoid_rule(true));
}

}  // namespace symtrace
