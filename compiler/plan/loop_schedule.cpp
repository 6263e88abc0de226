#include "compiler/plan/loop_schedule.h"

namespace symtrace {

bool LaneAccess::is_shuffled() const {
  const int64_t step = stride ? stride->constant().value_or(0) : 0;
  return step == -1 || step == -2 || (step >= 2 && step <= 4);
}

Shape LoopSchedule::unit_extents() const {
  Shape extents = extents_of(outer);
  if (row_block != 0) {
    extents.push_back(ceil_div(rows->extent, row_block));
  }
  if (chunk != 0) {
    extents.push_back(ceil_div(inner->extent, chunk));
  }
  return extents;
}

std::vector<Loop> LoopSchedule::loops_around(size_t node) const {
  return nest.loops_around(node, rows ? std::optional(rows->counter) : std::nullopt);
}

std::optional<Loop> LoopSchedule::vector_loop_of(size_t node) const {
  if (inner && nest.nodes[node].varies_with(inner->counter)) {
    return inner;
  }
  for (const size_t reduction : across_lanes) {
    const Loop& last = nest.nodes[reduction].loops.back();
    if (nest.nodes[node].varies_with(last.counter)) {
      return last;
    }
  }
  return std::nullopt;
}

bool LoopSchedule::is_transposed_copy() const {
  const LoopNode& load = nest.nodes[nest.result];
  const bool reads_across = transposed.contains(nest.result);
  if (load.kind != LoopNode::Kind::Load || reads_across == transposes_output) {
    return false;
  }
  const Loop& read = reads_across ? *rows : *inner;
  const Loop& written = reads_across ? *inner : *rows;
  const auto runs_along = [&](Expr offset, const Loop& along, const Loop& other) {
    return nest.stride(offset, along.counter) == Expr(1) && nest.stride(offset, other.counter);
  };
  return runs_along(load.expr, read, written) && runs_along(nest.output_offset, written, read);
}

}  // namespace symtrace
