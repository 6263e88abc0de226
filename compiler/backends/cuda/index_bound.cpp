// How large the integers of a loop nest can get.
#include <algorithm>
#include <set>

#include "compiler/backends/cuda/plan_threads.h"
#include "compiler/loops/coordinates.h"

namespace symtrace {
namespace {

class Magnitudes {
 public:
  explicit Magnitudes(const Facts& facts) : facts_(facts) {}

  void add(const std::vector<Loop>& loops) {
    for (const Loop& loop : loops) {
      extents_[loop.counter] = loop.extent;
      add(loop.extent);
    }
    add(product(extents_of(loops)));
  }

  Expr add(Expr expr) {
    if (expr.is_static()) {  // a literal has the type that it needs
      return expr.constant() && *expr.constant() != INT64_MIN ? abs(expr) : 1;
    }
    Expr bound = 0;
    if (expr.kind() == ExprKind::Sum) {
      for (const Term& term : expr.terms()) {
        Expr size = abs(Expr(term.coefficient));
        for (const Expr factor : term.factors) {
          size = size * add(factor);
        }
        bound = bound + size;
      }
    } else if (is_uniform(expr)) {
      bound = expr.is_real() ? 1 : (facts_.range(expr).low >= 0 ? expr : abs(expr));
    } else if (expr.is_symbol()) {  // an index that was loaded has 64 bits anyway
      bound = extents_.contains(expr) ? extents_.at(expr) : 1;
    } else {
      const bool is_arithmetic = expr.kind() <= ExprKind::Max;
      for (const Expr operand : expr.operands()) {
        const Expr part = add(operand);
        bound = is_arithmetic ? bound + part : 1;
      }
    }
    bounds_.insert(bound);
    return bound;
  }

  Expr total() const {
    Expr sum = 0;
    for (const Expr bound : bounds_) {
      sum = sum + bound;
    }
    return sum;
  }

 private:
  const Facts& facts_;
  std::unordered_map<Expr, Expr> extents_;
  std::set<Expr, ExprOrder> bounds_;
};

}  // namespace

bool is_uniform(Expr expr) {
  return std::none_of(expr.symbols().begin(), expr.symbols().end(), IndexSpace::is_local);
}

std::optional<Expr> index_bound(const LoopNest& nest, const Facts& facts) {
  try {
    Magnitudes magnitudes(facts);
    magnitudes.add(nest.loops);
    for (const LoopNode& node : nest.nodes) {
      magnitudes.add(node.loops);
    }
    for (const LoopNode& node : nest.nodes) {
      magnitudes.add(node.expr);
    }
    magnitudes.add(nest.output_offset);
    return magnitudes.total();
  } catch (const ArithmeticError&) {
    return std::nullopt;
  }
}

}  // namespace symtrace
