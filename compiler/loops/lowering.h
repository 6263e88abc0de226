// Turns a group of fused operations into loop nests.
#pragma once

#include <set>

#include "compiler/loops/loop_nest.h"

namespace symtrace {

struct FusionGroup {
  /// The one value that is stored.
  Value root{};
  /// The values that are computed where they are used, the root among them. Others are loaded.
  std::set<Value> members;
  /// The members that cost nothing to compute again: views, and arithmetic on positions.
  std::set<Value> free;
  /// A product that a library kernel computes. The members are then its epilogue.
  std::optional<Value> product;
  /// If the epilogue is over pairs of columns: the two slices that part them.
  std::vector<Value> halves;
  /// As in LibraryUse.
  int column_axes = 1;
  /// Whether the back end can hoist a node out of a second loop, besides the inner one.
  bool shares_among_rows = false;
};

struct Lowered {
  /// To run in order. A concatenation has one for each piece.
  std::vector<LoopNest> nests;
  /// If set, there are no nests: this member would be computed too often, and should be stored.
  std::optional<Value> unfit;
};

Lowered lower(const Trace& trace, const Facts& facts, const FusionGroup& group);

}  // namespace symtrace
