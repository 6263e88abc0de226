// Finds how the lanes of a vector lie in memory.
#pragma once

#include "compiler/plan/loop_schedule.h"

namespace symtrace {

/// Whether a reduction's last loop is long enough to vectorise.
inline bool is_worth_vectors(const Trace& trace, const Loop& loop) {
  return trace.estimate(loop.extent) >= 4;
}

/// The symbol for the variable `lanes` of a vector loop.
Expr lane_count();

LaneAccess lane_access(const Trace& trace, const LoopNest& nest, Expr offset, const Loop& loop);

/// The terms of `offset` that are the same in every lane.
Expr shared_by_lanes(const LoopNest& nest, Expr offset, const Loop& loop);

}  // namespace symtrace
