#include "compiler/loops/reshaping.h"

#include <algorithm>
#include <set>

#include "compiler/loops/coordinates.h"

namespace symtrace {
namespace {

using Divisors = std::set<Expr, ExprOrder>;

/// Adds what `counter`, plus terms that do not mention it, is divided by within `expr`.
void find_divisors(Expr expr, Expr counter, Divisors& found) {
  if (!expr.mentions(counter) || expr.is_real()) {
    return;
  }
  for (const Term& term : expr.terms()) {
    for (const Expr atom : term.factors) {
      if (atom.kind() == ExprKind::FloorDiv || atom.kind() == ExprKind::Mod) {
        const Expr divisor = atom.operands()[1];
        const auto linear = linear_in(atom.operands()[0], counter);
        if (linear && linear->slope == 1 && !linear->rest.mentions(counter) &&
            std::none_of(divisor.symbols().begin(), divisor.symbols().end(),
                         IndexSpace::is_local)) {
          found.insert(divisor);
        }
      }
      for (const Expr operand : atom.operands()) {
        find_divisors(operand, counter, found);
      }
    }
  }
}

Divisors divisors_of(const LoopNest& nest, Expr counter) {
  Divisors found;
  for (const LoopNode& node : nest.nodes) {
    find_divisors(node.expr, counter, found);
  }
  return found;
}

void change_offsets(LoopNest& nest, const std::function<Expr(Expr)>& change) {
  nest.output_offset = change(nest.output_offset);
  for (LoopNode& node : nest.nodes) {
    node.expr = change(node.expr);
    nest.find_counters(node);
  }
}

/// `outer` is a new counter. The old one goes on to count the remainder.
std::optional<LoopNest> split(LoopNest nest, size_t index, Expr divisor, Expr outer, Facts facts) {
  const Loop whole = nest.loops[index];
  const Division division = divide(whole.extent, divisor);
  if (division.remainder != 0 || division.quotient == 1 || !facts.proves(less_equal(0, divisor))) {
    return std::nullopt;
  }
  nest.loops[index].extent = divisor;
  nest.loops.insert(nest.loops.begin() + static_cast<int>(index), {outer, division.quotient});
  std::vector<Loop> all = nest.loops;
  for (const LoopNode& node : nest.nodes) {
    all = joined(std::move(all), node.loops);
  }
  for (const Loop& loop : all) {
    facts.declare_counter(loop.counter, loop.extent);
  }
  change_offsets(nest, [&](Expr expr) {
    return expr.mentions(whole.counter)
               ? facts.simplify(substitute(expr, whole.counter, outer * divisor + whole.counter))
               : expr;
  });
  return divisors_of(nest, whole.counter).contains(divisor) ? std::nullopt
                                                            : std::optional(std::move(nest));
}

std::optional<LoopNest> split_once(const LoopNest& nest, const Facts& facts) {
  const auto is_taken = [&](Expr counter) {
    return std::any_of(nest.loops.begin(), nest.loops.end(),
                       [&](const Loop& loop) { return loop.counter == counter; });
  };
  size_t number = 0;
  while (is_taken(IndexSpace::local_symbol("j", number))) {
    ++number;
  }
  for (size_t index = 0; index < nest.loops.size(); ++index) {
    for (const Expr divisor : divisors_of(nest, nest.loops[index].counter)) {
      if (auto result = split(nest, index, divisor, IndexSpace::local_symbol("j", number), facts)) {
        return result;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<LoopNest> with_divisions_split(LoopNest nest, const Facts& facts) {
  constexpr int kMostSplits = 8;
  int splits = 0;
  for (; splits < kMostSplits; ++splits) {
    std::optional<LoopNest> finer = split_once(nest, facts);
    if (!finer) {
      break;
    }
    nest = std::move(*finer);
  }
  if (splits == 0) {
    return std::nullopt;
  }
  merge_loops(nest);
  return nest;
}

std::optional<LoopNest> with_last_loops_joined(LoopNest nest) {
  if (nest.loops.size() < 2 || nest.loops.back().extent.constant().value_or(0) < 2) {
    return std::nullopt;
  }
  const Loop inner = nest.loops.back();
  nest.loops.pop_back();
  const Loop outer = nest.loops.back();
  if (!walks_as_one(nest.output_offset, outer, inner)) {
    return std::nullopt;
  }
  nest.loops.back() = {inner.counter, outer.extent * inner.extent};
  change_offsets(nest, [&](Expr expr) {
    if (walks_as_one(expr, outer, inner)) {
      return substitute(expr, outer.counter, 0);
    }
    return substitute(substitute(expr, inner.counter, mod(inner.counter, inner.extent)),
                      outer.counter, floor_div(inner.counter, inner.extent));
  });
  return nest;
}

}  // namespace symtrace
