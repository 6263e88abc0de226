// How a GPU's threads divide a loop nest. backends/cuda/plan_threads.h chooses one.
#pragma once

#include <set>

#include "compiler/loops/loop_nest.h"

namespace symtrace {

/// Either each thread takes a few elements, or a team takes a point of the `outer` loops, and
/// shares the reductions there and the `inner` loop. Sets name nodes by their index.
struct ThreadPlan {
  bool uses_teams = false;
  /// The nest's loops are these, in this order.
  std::vector<Loop> outer;
  std::optional<Loop> inner;
  /// The reductions that a team shares, and the most elements that it shares in one loop.
  std::set<size_t> shared;
  Expr length = 1;

  /// A call takes the form with indices of 32 bits where this holds.
  Expr is_narrow;
  /// Where this holds too, it takes the wide form. It is 0 if there is none.
  Expr is_aligned;
  /// In that form a thread takes several neighbours along the loops of these counters, and moves
  /// them together in these loads, and perhaps in the store.
  std::vector<Expr> wide_loops;
  std::set<size_t> wide_loads;
  bool stores_wide = false;

  /// Nests of a step that have the same number write different elements, and run as one kernel.
  std::optional<size_t> launch;

  /// Elements, or points for teams. There are none if the inner loop is empty.
  Expr units() const {
    const Expr along_inner = !inner ? 1 : (uses_teams ? min(inner->extent, 1) : inner->extent);
    return product(extents_of(outer)) * along_inner;
  }
};

}  // namespace symtrace
