// How the CPU runs a loop nest: which loop is vectorised, what is transposed on the way, and how
// the work is cut into units for the threads. backends/cpu/loop_schedule.h chooses one.
#pragma once

#include <map>
#include <set>

#include "compiler/loops/loop_nest.h"

namespace symtrace {

/// The lane count of the widest target.
inline constexpr int64_t kMostLanes = 16;

/// How the lanes of a vector lie in memory, which decides the instructions that load or store it.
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

/// A unit of work is a point of the outer loops, a block of the rows and a chunk of the inner loop.
/// No choice here depends on the number of threads. Sets and maps name nodes by their index.
///
/// An epilogue has one too, with the product's rows as `outer` and its columns as `inner`.
struct LoopSchedule {
  /// Its loops are the outer ones, then `rows`, then `inner`.
  LoopNest nest;
  std::vector<Loop> outer;
  std::optional<Loop> rows;
  /// The vector loop.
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

  /// Reductions outside the vector loop that make vectors along their own last loop.
  std::set<size_t> across_lanes;
  /// For each load that varies with a loop of vectors.
  std::map<size_t, LaneAccess> accesses;
  /// For some of those, an offset in the same buffer to prefetch on the way.
  std::map<size_t, Expr> prefetches;
  /// Whether each row prefetches its part of the next chunk.
  bool prefetches_next_chunk = false;
  /// Nodes that a unit may compute so often that they must let the call stop.
  std::set<size_t> paced;

  /// How many units there are along each loop.
  Shape unit_extents() const;
  /// The loops that run a node, as often as it is run.
  std::vector<Loop> loops_around(size_t node) const;
  /// The loop along which a node is a vector, unless it is a scalar.
  std::optional<Loop> vector_loop_of(size_t node) const;
  /// Whether all that it does is to transpose, which needs no tile.
  bool is_transposed_copy() const;
};

}  // namespace symtrace
