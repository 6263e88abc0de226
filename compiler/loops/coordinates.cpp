#include "compiler/loops/coordinates.h"

#include <algorithm>

namespace symtrace {
namespace {

constexpr char kLocalMark = '$';

size_t divisions_in(Expr expr) {
  size_t count = 0;
  for (const Term& term : expr.terms()) {
    for (const Expr factor : term.factors) {
      const bool divides = factor.kind() == ExprKind::FloorDiv || factor.kind() == ExprKind::Mod;
      count += static_cast<size_t>(divides);
    }
  }
  return count;
}

/// Puts (x // n) * n + x % n back together, by writing out each remainder where that cancels.
std::optional<Expr> recombined(const Facts& facts, Expr offset) {
  for (const Term& term : offset.terms()) {
    for (const Expr factor : term.factors) {
      const auto linear = factor.kind() == ExprKind::Mod ? linear_in(offset, factor) : std::nullopt;
      if (!linear) {
        continue;
      }
      const Expr dividend = factor.operands()[0];
      const Expr divisor = factor.operands()[1];
      const Expr quotient = facts.simplify(floor_div(dividend, divisor));
      const Expr expanded = linear->rest + linear->slope * (dividend - divisor * quotient);
      if (divisions_in(expanded) < divisions_in(offset)) {
        return expanded;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

Expr IndexSpace::local_symbol(std::string_view stem, size_t number) {
  return Expr::symbol(fmt::format("{}{}{}", kLocalMark, stem, number));
}

bool IndexSpace::is_local(Expr symbol) {
  return symbol.name().starts_with(kLocalMark);
}

Shape IndexSpace::simplified(Shape shape) const {
  for (Expr& size : shape) {
    size = facts_.simplify(size);
  }
  return shape;
}

Expr IndexSpace::counter(Expr extent) {
  const Expr counter = local_symbol("i", extents_.size());
  extents_[counter] = extent;
  facts_.declare_counter(counter, extent);
  return counter;
}

std::optional<Expr> IndexSpace::magnitude(Expr expr) const try {
  if (std::none_of(expr.symbols().begin(), expr.symbols().end(), is_local)) {
    return facts_.simplify(abs(expr));
  }
  switch (expr.kind()) {
    case ExprKind::Symbol:
      return extents_.contains(expr) ? std::optional(extents_.at(expr)) : std::nullopt;
    case ExprKind::FloorDiv:
      return magnitude(expr.operands()[0]);
    case ExprKind::Mod:
      return magnitude(expr.operands()[1]);
    case ExprKind::Min:
    case ExprKind::Max: {
      const std::optional<Expr> a = magnitude(expr.operands()[0]);
      const std::optional<Expr> b = magnitude(expr.operands()[1]);
      return a && b ? std::optional(facts_.simplify(max(*a, *b))) : std::nullopt;
    }
    case ExprKind::Sum:
      break;
    default:
      return expr.is_condition() ? std::optional<Expr>(1) : std::nullopt;
  }
  Expr total = 0;
  for (const Term& term : expr.terms()) {
    Expr product = abs(term.coefficient);
    for (const Expr factor : term.factors) {
      const std::optional<Expr> most = magnitude(factor);
      if (!most) {
        return std::nullopt;
      }
      product = product * *most;
    }
    total = total + product;
  }
  return total;
} catch (const ArithmeticError&) {
  return std::nullopt;
}

Expr IndexSpace::offset(const Coordinates& at, const Shape& shape) const {
  Expr total = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    total = total * shape[axis] + at[axis];
    while (const std::optional<Expr> simpler = recombined(facts_, total)) {
      total = *simpler;
    }
  }
  return total;
}

Coordinates IndexSpace::reshaped(const Coordinates& at, const Shape& from, const Shape& to) const {
  Coordinates result(to.size(), 0);
  for (const AxisGroup& group : reshape_groups(from, to)) {
    if (product(permuted(to, group.to)) == 0) {
      continue;  // there is no element to find
    }
    Expr rest = offset(permuted(at, group.from), permuted(from, group.from));
    for (size_t index = group.to.size(); index-- > 0;) {
      const int axis = group.to[index];
      result[axis] = index == 0 ? rest : facts_.simplify(mod(rest, to[axis]));
      rest = index == 0 ? rest : facts_.simplify(floor_div(rest, to[axis]));
    }
  }
  return result;
}

Coordinates IndexSpace::through(const Operation& view, Coordinates at) const {
  const Shape source = shape_of(view.operands[0]);
  if (const auto* permutation = view.as<prim::Permute>()) {
    at = permuted(at, inverse(permutation->order));
  } else if (const auto* part = view.as<prim::Slice>()) {
    at[part->axis] = facts_.simplify(part->start + at[part->axis] * part->step);
  } else if (view.is<prim::Unpack>()) {
    const Expr width = source[2] == 0 ? 1 : source[2];
    at = {facts_.simplify(floor_div(at[1], width)), at[0], facts_.simplify(mod(at[1], width))};
  } else if (view.is<prim::Reshape>()) {
    at = reshaped(at, shape_of(view.results[0]), source);
  }
  for (size_t axis = 0; axis < source.size(); ++axis) {
    at[axis] = source[axis] == 1 ? 0 : at[axis];  // which is all that a broadcast does
  }
  return at;
}

}  // namespace symtrace
