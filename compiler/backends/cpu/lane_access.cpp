#include "compiler/backends/cpu/lane_access.h"

#include <algorithm>

namespace symtrace {
namespace {

/// Finds the slope that an offset has between its bends. Each part is affine between two lanes at
/// which its conditions hold, so testing the first and last lane is enough.
class SlopeFinder {
 public:
  SlopeFinder(const Trace& trace, const Loop& loop) : trace_(trace), loop_(loop) {}

  LaneAccess find(Expr offset) {
    access_.stride = slope_of(offset);
    return access_;
  }

 private:
  Expr at_last_lane(Expr expr) const {
    return substitute(expr, loop_.counter, loop_.counter + lane_count() - 1);
  }

  void require(Expr condition, double period) {
    if (std::find(required_.begin(), required_.end(), condition) == required_.end()) {
      required_.push_back(condition);
      access_.condition = both(access_.condition, condition);
      access_.misses += kMostLanes / std::max(period, 1.0);
    }
  }

  std::optional<Expr> slope_of(Expr expr) {
    Expr total = 0;
    for (const Term& term : expr.terms()) {
      std::optional<Expr> moving;
      Expr others = term.coefficient;
      for (const Expr factor : term.factors) {
        const std::optional<Expr> slope = slope_of_atom(factor);
        if (!slope || (*slope != 0 && moving)) {
          return std::nullopt;
        }
        moving = *slope != 0 ? slope : moving;
        others = *slope != 0 ? others : others * factor;
      }
      total = total + moving.value_or(0) * others;
    }
    return total;
  }

  std::optional<Expr> slope_of_atom(Expr atom) {
    if (atom == loop_.counter || !atom.mentions(loop_.counter)) {
      return Expr(atom == loop_.counter);
    }
    const std::vector<Expr>& parts = atom.operands();
    const bool is_swapped = !parts[0].mentions(loop_.counter);
    if (parts[0].is_real() ||
        (parts.size() == 2 && !is_swapped && parts[1].mentions(loop_.counter))) {
      return std::nullopt;
    }
    const Expr moving = parts[is_swapped ? 1 : 0];
    const std::optional<Expr> slope = slope_of(moving);
    if (!slope || *slope == 0) {
      return slope;
    }
    const double extent = trace_.estimate(loop_.extent);
    if (atom.kind() == ExprKind::Min || atom.kind() == ExprKind::Max) {
      const Expr bound = parts[is_swapped ? 0 : 1];
      const Expr unclamped =
          atom.kind() == ExprKind::Min ? less_equal(moving, bound) : less_equal(bound, moving);
      require(both(unclamped, at_last_lane(unclamped)), 4 * extent);
      return slope;
    }
    if (atom.kind() == ExprKind::NonNegative) {
      require(equal(atom, at_last_lane(atom)), 4 * extent);
      return Expr(0);
    }
    if ((atom.kind() != ExprKind::FloorDiv && atom.kind() != ExprKind::Mod) || is_swapped) {
      return std::nullopt;
    }
    const Expr quotient = floor_div(moving, parts[1]);
    require(equal(quotient, at_last_lane(quotient)), trace_.estimate(parts[1]));
    return atom.kind() == ExprKind::Mod ? *slope : 0;
  }

  const Trace& trace_;
  const Loop& loop_;
  LaneAccess access_;
  std::vector<Expr> required_;
};

}  // namespace

Expr lane_count() {
  return Expr::symbol("$lanes");
}

LaneAccess lane_access(const Trace& trace, const LoopNest& nest, Expr offset, const Loop& loop) {
  constexpr size_t kLongestTested = 64;
  constexpr double kMostMisses = 0.7;
  if (const std::optional<Expr> stride = nest.stride(offset, loop.counter)) {
    return {stride};
  }
  if (nest.depends_on_data(offset, loop.counter) || offset.length() > kLongestTested) {
    return {};
  }
  const LaneAccess access = SlopeFinder(trace, loop).find(offset);
  const bool pays = access.stride == Expr(0) || access.stride == Expr(1) || access.is_shuffled();
  return pays && access.condition != 0 && access.misses < kMostMisses ? access : LaneAccess();
}

Expr shared_by_lanes(const LoopNest& nest, Expr offset, const Loop& loop) {
  std::vector<Term> shared = offset.terms();
  std::erase_if(shared, [&](const Term& term) {
    const Expr part = Expr::sum({term});
    return part.mentions(loop.counter) || nest.depends_on_data(part, loop.counter);
  });
  return Expr::sum(shared);
}

}  // namespace symtrace
