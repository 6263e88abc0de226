// Chooses how the CPU runs a loop nest: which loop is vectorised, what is transposed on the way,
// and how the work is cut into units for the threads.
#pragma once

#include <set>

#include "compiler/loops/loop_nest.h"

namespace symtrace {

/// A unit of work is a point of the outer loops, a block of the rows and a chunk of the inner loop.
/// No choice here depends on the number of threads.
struct LoopSchedule {
  /// Its loops are the outer ones, then `rows`, then `inner`.
  LoopNest nest;
  std::vector<Loop> outer;
  std::optional<Loop> rows;
  /// The vector loop. Without one, each reduction vectorises its own last loop.
  std::optional<Loop> inner;
  /// 0 if the rows are not cut.
  int64_t row_block = 0;
  /// A multiple of every target's lane count; 0 if the inner loop is not cut.
  int64_t chunk = 0;

  /// Loads that are consecutive along the rows. A unit transposes them into a tile first.
  std::set<size_t> transposed;
  /// The same for the store, which goes through a tile last.
  bool transposes_output = false;
  /// Nodes that are computed for the whole chunk, into an array: reductions that then read memory
  /// in order, and costly nodes that all the rows share.
  std::set<size_t> by_columns;

  /// How many units there are along each loop.
  Shape unit_extents() const;
  /// The loops that run a node, as often as it is run.
  std::vector<Loop> loops_around(size_t node) const;
};

LoopSchedule schedule_loops(const Trace& trace, const Facts& facts, const LoopNest& nest);

}  // namespace symtrace
