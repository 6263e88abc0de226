// Bounds expressions by intervals, and proves that a polynomial is not negative.
#include <algorithm>

#include "compiler/symbolic/facts.h"

namespace symtrace {
namespace {

using Kind = ExprKind;

Interval quotient_range(Interval dividend, Interval divisor) {
  // Where a divisor that may be 0 is 0, the quotient has no value to bound.
  if (divisor.low < 0 || divisor.high < 1) {
    return {};
  }
  const int64_t least = std::max<int64_t>(divisor.low, 1);

  Interval result;
  if (dividend.low != Interval::kBottom) {
    result.low = floored_quotient(dividend.low, dividend.low < 0 ? least : divisor.high);
  }
  if (dividend.high != Interval::kTop) {
    result.high = floored_quotient(dividend.high, dividend.high < 0 ? divisor.high : least);
  }
  return result;
}

/// Whether `expr` is at least 0 by its form, which is all that is tracked of reals.
bool real_non_negative(const Facts& facts, Expr expr) {
  const auto operands_are = [&] {
    return std::all_of(expr.operands().begin(), expr.operands().end(),
                       [&](Expr operand) { return real_non_negative(facts, operand); });
  };
  switch (expr.kind()) {
    case Kind::RealConstant:
      return *expr.number() >= 0;
    case Kind::ToReal:
      return facts.range(expr.operands()[0]).low >= 0;
    case Kind::RealAdd:
    case Kind::RealMultiply:
    case Kind::RealSqrt:
      return operands_are();
    default:
      return false;
  }
}

}  // namespace

Interval Facts::range(Expr expr) const {
  if (const auto value = expr.constant()) {
    return Interval::point(*value);
  }
  if (const auto found = ranges_.find(expr); found != ranges_.end()) {
    return found->second;
  }
  Interval result = Interval::point(0);
  if (expr.kind() != Kind::Sum) {
    result = range_of_atom(expr);
    if (const auto found = bounds_.find(expr); found != bounds_.end()) {
      result = intersect(result, found->second);
    }
  } else {
    for (const Term& term : expr.terms()) {
      Interval product = Interval::point(term.coefficient);
      for (const Expr factor : term.factors) {
        product = product * range(factor);
      }
      result = result + product;
    }
  }
  return ranges_[expr] = result;
}

Interval Facts::range_of_atom(Expr atom) const {
  if (const auto found = replacements_.find(atom); found != replacements_.end()) {
    return range(found->second);
  }
  if (atom.is_condition()) {
    return {0, 1};
  }
  if (atom.is_symbol() || atom.is_real()) {
    return {};
  }
  if (atom.operands().size() == 1) {
    return real_non_negative(*this, atom.operands()[0]) ? Interval{0} : Interval{};
  }
  const Interval a = range(atom.operands()[0]);
  const Interval b = range(atom.operands()[1]);
  switch (atom.kind()) {
    case Kind::FloorDiv:
      return quotient_range(a, b);
    case Kind::Min:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Kind::Max:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    default:
      if (b.low < 0 || b.high < 1) {
        return {};
      }
      return {0, std::min((b + Interval::point(-1)).high, a.low >= 0 ? a.high : Interval::kTop)};
  }
}

/// A bounded search. Each step replaces the goal by one that is no greater, with an atom fewer.
class Facts::Prover {
 public:
  explicit Prover(const Facts& facts) : facts_(facts) {}

  bool prove(Expr goal, int depth) {
    const Interval bound = facts_.range(goal);
    if (bound.low >= 0) {
      return true;
    }
    terms_left_ -= std::max<int64_t>(std::ssize(goal.terms()) - kShortGoal, 0);
    if (bound.high < 0 || depth == 0 || --steps_left_ < 0) {
      return false;
    }
    const std::vector<Expr> atoms = atoms_of(goal);
    const auto by_atom = [&](Expr atom) {
      return terms_left_ > 0 && eliminate(goal, atom, depth - 1);
    };
    return by_inequalities(goal, 0) || std::any_of(atoms.begin(), atoms.end(), by_atom) ||
           by_inequalities(goal, depth - 1);
  }

 private:
  /// Compound atoms first, then counters: their bounds bring in the symbols that must cancel.
  std::vector<Expr> atoms_of(Expr goal) const {
    std::vector<Expr> atoms;
    for (const Term& term : goal.terms()) {
      for (const Expr factor : term.factors) {
        if (std::find(atoms.begin(), atoms.end(), factor) == atoms.end()) {
          atoms.push_back(factor);
        }
      }
    }
    const auto rank = [&](Expr atom) {
      return atom.is_symbol() ? 2 - facts_.counter_extents_.count(atom) : 0;
    };
    std::stable_sort(atoms.begin(), atoms.end(), [&](Expr a, Expr b) { return rank(a) < rank(b); });
    return atoms;
  }

  /// Subtracts a multiple of a known inequality that cancels a term of the goal.
  bool by_inequalities(Expr goal, int depth) {
    for (const Expr known : facts_.inequalities_) {
      for (const Term& theirs : known.terms()) {
        const auto ours = std::find_if(goal.terms().begin(), goal.terms().end(), [&](auto& term) {
          return term.factors == theirs.factors &&
                 (term.coefficient < 0) == (theirs.coefficient < 0);
        });
        if (theirs.factors.empty() || ours == goal.terms().end()) {
          continue;
        }
        // The goal is an integer, so it is enough that `scale` times it exceeds -scale.
        const Expr scale = abs(theirs.coefficient);
        if (prove(goal * scale + scale - 1 - known * abs(ours->coefficient), depth)) {
          return true;
        }
      }
    }
    return false;
  }

  bool eliminate(Expr goal, Expr atom, int depth) {
    const auto linear = linear_in(goal, atom);
    if (!linear) {
      return false;
    }
    const Interval slope = facts_.range(linear->slope);
    const bool rising = slope.low >= 0;
    const bool falling = slope.high <= 0;
    const auto at = [&](Expr value) { return prove(linear->slope * value + linear->rest, depth); };
    if (atom.kind() == Kind::Min || atom.kind() == Kind::Max) {
      const Expr a = atom.operands()[0];
      const Expr b = atom.operands()[1];
      if ((atom.kind() == Kind::Max ? rising : falling) ? at(a) || at(b) : at(a) && at(b)) {
        return true;
      }
    }
    if (!rising && !falling) {
      return false;
    }
    if (atom.kind() == Kind::FloorDiv && through_quotient(*linear, atom, rising, depth)) {
      return true;
    }
    if (falling && atom.kind() == Kind::Mod && facts_.range(atom.operands()[1]).low >= 0 &&
        (at(atom.operands()[1] - 1) ||
         (facts_.range(atom.operands()[0]).low >= 0 && at(atom.operands()[0])))) {
      return true;
    }
    if (const auto counter = facts_.counter_extents_.find(atom);
        counter != facts_.counter_extents_.end()) {
      return at(rising ? 0 : counter->second - 1);
    }
    const Interval bound = facts_.range(atom);
    return rising ? bound.low != Interval::kBottom && at(bound.low)
                  : bound.high != Interval::kTop && at(bound.high);
  }

  /// For q = x // d with d > 0: x - d < q*d <= x, with equality where d divides x.
  bool through_quotient(const Linear& goal, Expr quotient, bool rising, int depth) {
    const Expr dividend = quotient.operands()[0];
    const Expr divisor = quotient.operands()[1];
    if (facts_.range(divisor).low < 0) {
      return false;
    }
    const bool exact = facts_.range(mod(dividend, divisor)).high == 0;
    const Expr scaled = rising && !exact ? dividend - divisor + 1 : dividend;
    const Division per_divisor = divide(goal.slope, divisor);
    if (per_divisor.remainder == 0) {
      return prove(per_divisor.quotient * scaled + goal.rest, depth);
    }
    return prove(goal.slope * scaled + goal.rest * divisor + divisor - 1, depth);
  }

  static constexpr int64_t kShortGoal = 32;

  const Facts& facts_;
  int steps_left_ = 200;
  /// A step tries each atom and rebuilds the goal for it, which takes time and memory in the square
  /// of the goal's length. So the terms of long goals are counted too.
  int64_t terms_left_ = 20'000;
};

bool Facts::non_negative(Expr expr) const {
  constexpr int kDepth = 10;
  try {
    return Prover(*this).prove(expr, kDepth);
  } catch (const ArithmeticError&) {
    return false;
  }
}

}  // namespace symtrace
