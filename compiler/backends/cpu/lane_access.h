// How the lanes of a vector lie in memory, which decides the instructions that load or store it.
#pragma once

#include "compiler/loops/loop_nest.h"

namespace symtrace {

/// The lane count of the widest target.
inline constexpr int64_t kMostLanes = 16;

struct LaneAccess {
  /// From one lane to the next, wherever `condition` holds. Nothing if the lanes are scattered.
  std::optional<Expr> stride;
  /// On the counter of the vector's first lane, and on `lane_count()`. It is 1 if the offset is
  /// affine. Otherwise it says that no clamp or division changes course within the vector.
  Expr condition = 1;
  /// Roughly how often the condition fails.
  double misses = 0;

  /// Whether a few loads and shuffles do the work of a gather.
  bool is_shuffled() const;
};

/// Whether a reduction's last loop is long enough to vectorise.
inline bool is_worth_vectors(const Trace& trace, const Loop& loop) {
  return trace.estimate(loop.extent) >= 4;
}

/// The symbol for the variable `lanes` of a vector loop.
Expr lane_count();

LaneAccess lane_access(const Trace& trace, const LoopNest& nest, Expr offset, const Loop& loop);

}  // namespace symtrace
